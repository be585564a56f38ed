//! Machines on which a policy can't run, caches that are damaged, and homes that hang.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use crate::rig::{Agent, MCPMEND, Project, run, wait_until};
use crate::{STATUS_LOOP, after, with_cli, wrapper};

/// With a cache of its own, and a hold that only a policy at work can end.
fn project() -> Project {
    let mut project = with_cli(STATUS_LOOP);
    fs::remove_file(project.path("home/.cache/mcpmend")).unwrap();
    project.set("MCPMEND_HOLD_SECONDS", 100_000);
    project
}

fn cached(project: &Project) -> Vec<PathBuf> {
    fs::read_dir(project.path("home/.cache/mcpmend")).unwrap().map(|file| file.unwrap().path()).collect()
}

#[track_caller]
fn assert_passes_a_message(agent: &mut Agent) {
    let mark = agent.say("hello");
    agent.wait_from(mark, |frame| frame["type"] == "user");
}

#[test]
#[allow(unsafe_code)]
fn where_no_policy_can_load_nothing_is_held_and_the_operator_is_told_why() {
    const PR_SET_MDWE: i32 = 65;
    let project = project();
    let mut no_executable_memory = wrapper(&project).command();
    // SAFETY: it makes one system call.
    unsafe {
        no_executable_memory.pre_exec(|| match libc::prctl(PR_SET_MDWE, 1_u64, 0_u64, 0_u64, 0_u64) {
            0 => Ok(()),
            _ => Err(std::io::Error::other("this test needs Linux 6.3")),
        })
    };
    let mut agent = Agent::from_command(no_executable_memory);
    assert_passes_a_message(&mut agent);

    let error = agent.notice("mcpmend", "gave_up")["error"].take();
    assert!(error.as_str().unwrap().contains("allow executable memory"), "{error}");
    wait_until("the line", || agent.stderr().contains("mcpmend: no policy can be loaded"));
    assert_eq!((agent.stderr().lines().count(), project.mcpmend(&["status"]).code), (1, 1));
}

#[test]
fn a_damaged_cache_is_not_run_but_filled_again() {
    let project = project();
    project.mcpmend(&["policy", "show"]);
    let [file] = &cached(&project)[..] else { panic!() };
    let sound = fs::read(file).unwrap();
    let flipped = |at: usize| [&sound[..at], &[sound[at] ^ 4], &sound[at + 1..]].concat();
    for damaged in [flipped(3), flipped(sound.len() / 3), sound[..sound.len() / 2].into(), Vec::new()] {
        fs::write(file, damaged).unwrap();
        let mut agent = Agent::start(&wrapper(&project));
        assert_passes_a_message(&mut agent);
        assert!(agent.notices().is_empty() && fs::read(file).unwrap() == sound);
    }
}

#[test]
fn a_start_on_a_full_disk_leaves_nothing_in_the_way_of_the_next() {
    let project = project();
    let show = project.invocation(MCPMEND).args(["policy", "show"]);
    assert_eq!(run(&after("trap '' XFSZ; ulimit -f 8", show.clone()), b"").code, 0);
    assert_eq!(cached(&project).len(), 0);
    run(&show, b"");
    assert_eq!(cached(&project).len(), 1);
}

#[test]
fn a_home_that_hangs_does_not_stop_the_traffic() {
    // Once `hang` exists, a look at the policy file never returns.
    const HANGS: &str = r#"
        unsafe extern "C" { fn syscall(number: i64, ...) -> i64; }
        #[unsafe(no_mangle)]
        unsafe extern "C" fn statx(at: i32, path: *const std::ffi::c_char, flags: i32, mask: u32, out: *mut u8) -> i32 {
            let is_policy = !path.is_null() && unsafe { std::ffi::CStr::from_ptr(path) }.to_bytes().ends_with(b"policy.wasm");
            if is_policy && std::fs::rename("hang", "hanging").is_ok() {
                loop { std::thread::park() }
            }
            unsafe { syscall(STATX, at, path, flags, mask, out) as i32 }
        }"#;
    let mut project = project();
    let source = project.write("hangs.rs", HANGS.replace("STATX", &libc::SYS_statx.to_string()));
    let library = project.path("hangs.so");
    let mut rustc = Command::new("rustc");
    assert!(
        rustc
            .args(["--edition=2024", "--crate-type=cdylib", &source, "-o"])
            .arg(&library)
            .status()
            .unwrap()
            .success()
    );

    let mut agent = Agent::start(&wrapper(project.set("LD_PRELOAD", library.display())));
    assert_passes_a_message(&mut agent);
    project.write("project/hang", "");
    wait_until("the look that hangs", || project.path("project/hanging").exists());
    assert_passes_a_message(&mut agent);
}
