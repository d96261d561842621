//! What the command has started, on Linux: the keeper's descendants that are still in its session.
//! The keeper adopts their orphans, so that none is lost from sight.

use std::collections::HashMap;
use std::{fs, io};

use nix::unistd::Pid;

pub struct Descendants;

struct Process {
    pid: i32,
    parent: i32,
    session: i32,
    is_zombie: bool,
}

impl Descendants {
    /// Call it in the keeper, before the command is forked.
    pub fn adopt() -> io::Result<Self> {
        nix::sys::prctl::set_child_subreaper(true)?;
        Ok(Self)
    }

    pub fn in_keeper(self) -> Self {
        self
    }

    /// Children that `/proc` does not show are not known to be daemons, so they count.
    pub fn have_ended(&self, keeper_has_children: bool) -> bool {
        !keeper_has_children || members().is_some_and(|members| members.is_empty())
    }

    pub fn list(&self) -> Vec<Pid> {
        members().unwrap_or_default()
    }
}

/// Parents come before their children. `None` if `/proc` shows no child of the keeper.
fn members() -> Option<Vec<Pid>> {
    // The `/proc` of another namespace has other numbers.
    let keeper = read("self").filter(|keeper| keeper.pid == Pid::this().as_raw())?;
    let names =
        fs::read_dir("/proc").ok()?.filter_map(|it| it.ok()?.file_name().into_string().ok());
    let mut children = HashMap::<_, Vec<_>>::new();
    for process in names.filter(|name| name.parse::<i32>().is_ok()).filter_map(|name| read(&name)) {
        children.entry(process.parent).or_default().push(process);
    }
    let (mut members, mut unvisited) = (Vec::new(), children.remove(&keeper.pid)?);
    while let Some(process) = unvisited.pop() {
        // The keeper's own zombie may have forked since the list was read, so it counts until it
        // is reaped. A daemon may never reap one.
        let counts = !process.is_zombie || process.parent == keeper.pid;
        if counts && process.session == keeper.session {
            members.push(Pid::from_raw(process.pid));
        }
        unvisited.extend(children.remove(&process.pid).unwrap_or_default());
    }
    Some(members)
}

/// proc_pid_stat(5): "pid (name) state parent group session ..", where the name is any bytes.
fn read(name: &str) -> Option<Process> {
    let stat = fs::read(format!("/proc/{name}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let (pid, rest) = (stat.split_once(' ')?.0, stat.rsplit_once(") ")?.1);
    let [state, parent, _group, session, _] = rest.splitn(5, ' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    Some(Process {
        pid: pid.parse().ok()?,
        parent: parent.parse().ok()?,
        session: session.parse().ok()?,
        is_zombie: state == "Z",
    })
}
