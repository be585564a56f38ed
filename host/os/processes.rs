//! Starting processes, and what concerns this one.

use std::io;
use std::process::{Command, Stdio};
use std::sync::mpsc;

use tokio::process::Child;
use tokio::sync::oneshot;

/// Starts children that are killed when dropped and, on Linux, when this process dies.
///
/// Linux ties that to the *thread* that forked, and tokio's threads come and go. So one thread
/// that lives as long as the supervisor does all the forking.
pub struct Launcher(mpsc::Sender<(Command, oneshot::Sender<io::Result<Child>>)>);

impl Launcher {
    pub fn start(runtime: tokio::runtime::Handle) -> io::Result<Self> {
        let (sender, jobs) = mpsc::channel::<(Command, oneshot::Sender<_>)>();
        std::thread::Builder::new().name("mcpmend-launch".into()).spawn(move || {
            let _runtime = runtime.enter();
            for (mut command, reply) in jobs {
                die_with_parent(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
                let _ = reply.send(tokio::process::Command::from(command).kill_on_drop(true).spawn());
            }
        })?;
        Ok(Self(sender))
    }

    pub async fn launch(&self, command: Command) -> io::Result<Child> {
        let (reply, child) = oneshot::channel();
        let _ = self.0.send((command, reply));
        child.await.map_err(io::Error::other)?
    }
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn die_with_parent(command: &mut Command) {
    use std::os::unix::process::CommandExt;

    let parent = rustix::process::getpid();
    let tie = move || {
        rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
        // The parent may have died before that took effect.
        if rustix::process::getppid() == Some(parent) {
            Ok(())
        } else {
            Err(io::ErrorKind::BrokenPipe.into())
        }
    };
    // SAFETY: `tie` makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(tie) };
}

#[cfg(not(target_os = "linux"))]
fn die_with_parent(_: &mut Command) {}

/// Has this process, and any program that it becomes, sent SIGTERM when its parent ends. Only Linux can do that.
#[cfg(unix)]
pub fn end_with_parent() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::TERM));
}

/// Compiling leaves megabytes free, which glibc would keep for the life of each wrapper.
#[allow(unsafe_code)]
pub fn return_freed_memory() {
    // SAFETY: it has no preconditions.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::malloc_trim(0);
    }
}

/// glibc gives threads heaps of their own, and never shrinks those: each that loads a policy would keep a megabyte.
/// This is for a program that works on one thread, before it starts others.
#[cfg(unix)]
#[allow(unsafe_code)]
pub fn use_one_heap() {
    // SAFETY: it has no preconditions.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// This too is for a program that has not started a second thread yet.
#[cfg(unix)]
#[allow(unsafe_code)]
pub fn set_variable(name: &str, value: &str) {
    // SAFETY: no other thread can be reading the environment.
    unsafe { std::env::set_var(name, value) }
}

#[cfg(unix)]
pub use std::os::unix::process::parent_id;

/// Replaces this process. It returns only if that fails.
#[cfg(unix)]
pub fn exec(mut command: Command) -> io::Error {
    std::os::unix::process::CommandExt::exec(&mut command)
}
