//! Thousands of panes under one supervisor, each a task that plays its own CLI.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use mcpmend::{Effect, Invocation, Options, PaneHandle, PaneOptions, Phase, Spawn, Supervisor};
use rustix::time::{ClockId, clock_gettime};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::Target::AtMost;
use crate::rig::policies;
use crate::{answer, compare, micros, row};

struct Counting;
static HEAP: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it only counts what it passes on to the system's allocator.
#[allow(unsafe_code)]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP.fetch_add(layout.size(), Relaxed);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HEAP.fetch_sub(layout.size(), Relaxed);
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[derive(Default)]
struct Tally {
    wakes: AtomicUsize,
    answers: AtomicUsize,
    longest_pause_us: AtomicU64,
}

/// With `chatter`, the CLI also writes a line that often, and notes how late it came out.
async fn play(
    mut pane: PaneHandle,
    spawn: Spawn,
    status: &str,
    chatter: Option<Duration>,
    tally: Arc<Tally>,
) {
    let mut next_line = Instant::now();
    loop {
        let mut effects = tokio::select! {
            effects = pane.effects() => effects,
            () = tokio::time::sleep_until(next_line), if chatter.is_some() => {
                let effects = pane.cli_sent(spawn, b"{\"type\":\"stream_event\"}\n");
                tally.longest_pause_us.fetch_max(micros(next_line.elapsed()) as u64, Relaxed);
                next_line = Instant::now() + chatter.unwrap_or_default();
                effects
            }
        };
        while let Some(effect) = effects.pop() {
            let Effect::ToCli(bytes) = effect else { continue };
            for request in serde_json::Deserializer::from_slice(&bytes).into_iter() {
                effects.extend(pane.cli_sent(spawn, answer(&request.unwrap(), status).as_bytes()));
                tally.answers.fetch_add(1, Relaxed);
            }
        }
    }
}

/// Returns once each pane has had `answers` answers.
async fn fleet(
    supervisor: &Supervisor,
    panes: usize,
    status: &'static str,
    chatter: Option<Duration>,
    answers: usize,
) -> (JoinSet<()>, Arc<Tally>) {
    let (mut tasks, tally) = (JoinSet::new(), Arc::<Tally>::default());
    let cli =
        Invocation::new("claude", "/nowhere").args(mcpmend::STREAM_JSON_ARGS).envs([("HOME", "/nowhere")]);
    for number in 0..panes {
        let mut pane = supervisor.open(PaneOptions::new(format!("agent-{number}"))).unwrap();
        let (spawn, _) = pane.begin(cli.clone()).await.unwrap();
        let (mut playing, tally) =
            (Box::pin(play(pane, spawn, status, chatter, tally.clone())), tally.clone());
        // A wake-up counts even if nothing comes of it.
        tasks.spawn(std::future::poll_fn(move |cx| {
            tally.wakes.fetch_add(1, Relaxed);
            playing.as_mut().poll(cx)
        }));
    }
    while tally.answers.load(Relaxed) < panes * answers {
        sleep(Duration::from_millis(50)).await;
    }
    sleep(Duration::from_millis(200)).await;
    (tasks, tally)
}

async fn supervisor(auto: bool) -> Supervisor {
    let mut options = Options::agentmux();
    options.settings.auto = auto;
    let supervisor = Supervisor::new(options);
    supervisor.ready().await.unwrap();
    supervisor
}

fn cpu() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap()
}

async fn scale() {
    let mut costs = Vec::new();
    for panes in [100, 1000, 10_000] {
        let supervisor = supervisor(true).await;
        let (began, heap) = (cpu(), HEAP.load(Relaxed));
        // The settings, the version and a status.
        let (mut tasks, tally) = fleet(&supervisor, panes, "connected", None, 3).await;
        costs.push((panes, micros(cpu() - began) / panes as f64));
        if panes == 10_000 {
            for (panes, cost) in &costs[1..] {
                compare(
                    &format!("CPU for a pane's start, {panes} panes"),
                    "µs",
                    *cost,
                    ("100 panes", costs[0].1),
                    AtMost(1.5),
                );
            }
            let each = (HEAP.load(Relaxed) - heap) as f64 / panes as f64 / 1024.0;
            row(
                ["Heap for a pane with its task, 10000 panes", &format!("{each:.1} KB"), "", "", "≤ 8 KB"],
                each <= 8.0,
            );
            let (began, wakes) = (cpu(), tally.wakes.load(Relaxed));
            sleep(Duration::from_secs(5)).await;
            let (spent, wakes) = (cpu() - began, tally.wakes.load(Relaxed) - wakes);
            row(
                [
                    "5 s with no timer due, 10000 panes",
                    &format!("{wakes} wake-ups, {:.1} ms of CPU", micros(spent) / 1e3),
                    "",
                    "",
                    "no work",
                ],
                wakes == 0,
            );
        }
        tasks.shutdown().await;
    }
}

async fn swap() {
    let cousin = std::fs::read(&*policies::COUSIN).unwrap();
    let supervisor = supervisor(false).await;
    let (mut tasks, tally) = fleet(&supervisor, 10_000, "failed", Some(Duration::from_millis(250)), 3).await;
    let episodes = || {
        let panes = tokio::task::block_in_place(|| supervisor.snapshots());
        let open = |pane: &mcpmend::PaneStatus| {
            pane.servers.iter().filter(|server| server.phase == Phase::GaveUp).count()
        };
        panes.iter().map(|pane| (open(pane), pane.counters)).collect::<Vec<_>>()
    };
    let longest_pause = || tally.longest_pause_us.swap(0, Relaxed) as f64 / 1e3;
    let before = episodes();
    // What the start has left to do must not count for the baseline.
    sleep(Duration::from_secs(5)).await;
    longest_pause();
    sleep(Duration::from_secs(3)).await;
    let (undisturbed, began) = (longest_pause(), Instant::now());
    supervisor.swap_policy(cousin).await.unwrap();
    let took = began.elapsed().as_secs_f64();
    sleep(Duration::from_secs(1)).await;
    let pause = longest_pause();
    let kept: usize = episodes()
        .iter()
        .zip(&before)
        .filter(|(after, before)| after == before)
        .map(|(after, _)| after.0)
        .sum();

    let baseline = format!("{undisturbed:.0} ms, with no swap");
    row(
        [
            "Longest pause of a line in a swap, 10000 panes",
            &format!("{pause:.0} ms"),
            &baseline,
            &format!("the swap takes {took:.1} s"),
            "≤ 100 ms",
        ],
        pause <= 100.0,
    );
    row(["Episodes kept in that swap", &kept.to_string(), "100000 before", "", "all"], kept == 100_000);
    tasks.shutdown().await;
}

pub fn run() {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        scale().await;
        swap().await;
    });
}
