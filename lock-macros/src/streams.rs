//! Finds a stream in a return type. A macro sees only names, so an alias hides one.

use proc_macro2::Span;
use syn::visit_mut::{self, VisitMut};
use syn::{Path, ReturnType};

/// The traits and common types of `futures`, `tokio-stream` and `tokio-util`. The ending alone
/// would take in `TcpStream`.
const NAMES: [&str; 9] = [
    "Stream",
    "TryStream",
    "FusedStream",
    "BoxStream",
    "LocalBoxStream",
    "ReceiverStream",
    "UnboundedReceiverStream",
    "BroadcastStream",
    "ReaderStream",
];

pub fn named_in(output: &ReturnType) -> Option<Span> {
    let mut search = Search(None);
    search.visit_return_type_mut(&mut output.clone());
    search.0
}

struct Search(Option<Span>);

impl VisitMut for Search {
    fn visit_path_mut(&mut self, path: &mut Path) {
        if let Some(last) = path.segments.last().map(|segment| &segment.ident) {
            // As tonic names the response of a streaming method.
            let is_associated =
                path.segments[0].ident == "Self" && last.to_string().ends_with("Stream");
            if is_associated || NAMES.iter().any(|name| last == name) {
                self.0.get_or_insert(last.span());
            }
        }
        visit_mut::visit_path_mut(self, path);
    }
}
