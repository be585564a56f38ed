//! What the CLI's error about a server says of the cause.

#[derive(Clone, Copy, PartialEq)]
pub enum Failure {
    NotFound,
    NotExecutable,
    NotListening,
    /// The connection ended, as it does when a program exits at its start.
    Closed,
    /// It had ended before.
    Disconnected,
    Other,
}

impl Failure {
    pub fn of(error: &str) -> Self {
        let signs = [
            ("Executable not found", Self::NotFound),
            ("ENOENT", Self::NotFound),
            ("EACCES", Self::NotExecutable),
            ("ENOEXEC", Self::NotExecutable),
            ("ECONNREFUSED", Self::NotListening),
            ("Unable to connect", Self::NotListening),
            ("Connection closed", Self::Closed),
            ("is not connected", Self::Disconnected),
        ];
        signs.into_iter().find(|(sign, _)| error.contains(sign)).map_or(Self::Other, |(_, failure)| failure)
    }
}
