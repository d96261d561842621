//! What other clients write in a connection string, and what comes along when one is pasted.

/// Parameters that tune another client, and say nothing of which server to use or how to trust
/// it. They are compared without case, `_` and `-`.
const HARMLESS: &[&str] = &[
    "abortconnect",
    "clientname",
    "commandtimeout",
    "connectionname",
    "connecttimeout",
    "connmaxidletime",
    "connmaxlifetime",
    "decoderesponses",
    "dialtimeout",
    "encoding",
    "family",
    "healthcheckinterval",
    "keepalive",
    "libraryname",
    "libraryversion",
    "maxactiveconns",
    "maxconnections",
    "maxidleconns",
    "maxretries",
    "maxretriesperrequest",
    "maxretrybackoff",
    "minidleconns",
    "minretrybackoff",
    "poolsize",
    "pooltimeout",
    "protocol",
    "readtimeout",
    "retryontimeout",
    "socketconnecttimeout",
    "socketkeepalive",
    "sockettimeout",
    "synctimeout",
    "timeout",
    "writetimeout",
];

const UNKNOWN: &str = "the URL has an unknown parameter; the legal ones are db, user, pass, \
                       sentinel_username, sentinel_password, tls_ca, tls_cert, tls_key, \
                       tls_server_name, recovery_grace and allow_eviction";

/// Lets a parameter that is not ours pass, or says what to write in its place.
pub(super) fn judge_parameter(name: &str, value: &str, secure: bool) -> Result<(), &'static str> {
    let name = name.to_ascii_lowercase().replace(['_', '-'], "");
    let value = value.to_ascii_lowercase();
    let is_on = matches!(&*value, "true" | "1" | "yes" | "required" | "cert_required" | "full");
    match &*name {
        name if HARMLESS.contains(&name) => Ok(()),
        "ssl" | "tls" if is_on == secure => Ok(()),
        "ssl" | "tls" => Err("the scheme decides on TLS: write rediss://host:port for it, or \
                              redis://host:port for none, without that parameter"),
        "sslcertreqs" | "sslcheckhostname" | "verifypeer" if is_on => Ok(()),
        "skipverify" if !is_on => Ok(()),
        "sslcertreqs" | "sslcheckhostname" | "verifypeer" | "skipverify" => {
            Err("to verify no certificate, write rediss://host:port/#insecure; tls_ca is safer")
        }
        "sslcacerts" | "sslcertfile" | "sslkeyfile" => {
            Err("write rediss://host:port?tls_ca=FILE&tls_cert=FILE&tls_key=FILE")
        }
        "password" | "username" => Err("write redis://USER:PASSWORD@host:port"),
        "database" => Err("write the database after the port: redis://host:port/2"),
        "sentinelmasterid" | "mastername" => Err("write redis+sentinel://host:port/master-name"),
        _ => Err(UNKNOWN),
    }
}

pub(super) fn is_in_host_names(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_')
}

/// For a URL that was refused, what it seems to have kept from where it was copied.
pub(super) fn leftover(text: &str) -> Option<&'static str> {
    const QUOTES: [char; 7] = ['"', '\'', '`', '“', '”', '‘', '’'];
    let before_scheme = text.split_once("://").map_or("", |(before, _)| before);
    let after_password = text.rsplit('@').next().unwrap_or(text);
    Some(if text.is_empty() {
        "the URL is empty, as from a variable that is not set"
    } else if before_scheme.contains('=') {
        "remove the variable's name and the = before the URL"
    } else if before_scheme.contains(' ') {
        "remove the words before the URL, such as `redis-cli -u`"
    } else if before_scheme.contains(QUOTES) || after_password.contains(QUOTES) {
        "remove the quotes from the URL (`docker run --env-file` keeps them)"
    } else if after_password.contains(['$', '{', '<']) || text.starts_with(['$', '<']) {
        "the URL has angle brackets, or a placeholder that was not filled in"
    } else if !before_scheme.is_ascii() || !after_password.is_ascii() {
        "the URL has a character that is not ASCII, and may be invisible"
    } else {
        return None;
    })
}

/// For StackExchange.Redis's `host:6380,password=x,ssl=True`, the URL that means the same.
pub(super) fn url_for_option_list(text: &str) -> Option<String> {
    let (first, options) = text.split_once(',')?;
    let host = first.split_once("://").map_or(first, |(_, rest)| rest);
    let options = options.to_ascii_lowercase().replace(' ', "");
    let has = |start| options.split(',').any(|option| option.starts_with(start));
    if host.contains('@')
        || !["password=", "ssl=", "abortconnect=", "servicename="].into_iter().any(has)
    {
        return None;
    }
    // It is repeated only if it cannot be a password.
    let is_host = |(name, port): (&str, &str)| {
        name.chars().all(is_in_host_names) && port.parse::<u16>().is_ok()
    };
    let is_shown = host.split_once(':').is_some_and(is_host) && !options.contains('@');
    let host = if is_shown { host } else { "host:port" };
    let scheme = if has("ssl=true") { "rediss" } else { "redis" };
    let user = if has("user=") { "USER" } else { "" };
    let login = if has("password=") { format!("{user}:PASSWORD@") } else { String::new() };
    let (kind, name) = if has("servicename=") { ("+sentinel", "/SERVICE-NAME") } else { ("", "") };
    let database = if has("defaultdatabase=") { "/DATABASE" } else { "" };
    Some(format!("{scheme}{kind}://{login}{host}{name}{database}"))
}
