//! Counters over episodes, and their text for Prometheus.

use std::collections::BTreeMap;

use prometheus::TextEncoder;
use prometheus::proto::{Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType};
use serde::{Deserialize, Serialize};

use super::Record;
use crate::status::{PaneStatus, Phase};
use crate::text::printable;

/// The upper bounds of the buckets for repair times, in seconds. Changing them changes the stored format.
const BOUNDS: [f64; 10] = [0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 900.0, 3600.0];

/// Servers past this many share one label, as each label costs Prometheus memory.
const MOST_SERVERS: usize = 1000;
const OTHERS: &str = "(others)";

/// Counters that only grow.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    servers: BTreeMap<String, OfServer>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct OfServer {
    outcomes: BTreeMap<String, u64>,
    /// How many repairs took no longer than each bound.
    repairs_within: [u64; BOUNDS.len()],
    repair_seconds: f64,
}

impl Totals {
    pub(crate) fn add(&mut self, Record { row, counts }: &Record) {
        if !counts {
            return;
        }
        let server = self.servers.entry(self.label(&row.server)).or_default();
        *server.outcomes.entry(row.outcome.to_string()).or_default() += 1;
        if row.outcome == Phase::Ok {
            server.repair_seconds += row.seconds;
            for (count, bound) in server.repairs_within.iter_mut().zip(BOUNDS) {
                *count += u64::from(row.seconds <= bound);
            }
        }
    }

    fn label(&self, server: &str) -> String {
        let label = printable(server);
        if self.servers.len() < MOST_SERVERS || self.servers.contains_key(&label) {
            label
        } else {
            OTHERS.into()
        }
    }

    /// Prometheus text, of these counters and of the `panes` that run now.
    pub fn metrics(&self, panes: &[PaneStatus]) -> String {
        self.metrics_with(panes, None)
    }

    /// Like [`Self::metrics`], with a gauge for the number of supervising processes that have not answered.
    #[doc(hidden)]
    pub fn metrics_with(&self, panes: &[PaneStatus], unreachable: Option<usize>) -> String {
        // Each running server gets its series at zero. An alert rule can't see the first increase of a series that was absent.
        let (mut all, mut down) = (self.clone(), BTreeMap::<String, usize>::new());
        for server in panes.iter().flat_map(|pane| &pane.servers) {
            let label = all.label(&server.name);
            *down.entry(label.clone()).or_default() += usize::from(server.is_down());
            all.servers.entry(label).or_default();
        }
        for server in all.servers.values_mut() {
            for outcome in [Phase::Ok, Phase::GaveUp] {
                server.outcomes.entry(outcome.to_string()).or_default();
            }
        }

        let servers = || all.servers.iter();
        let episodes = servers().flat_map(|(name, server)| {
            let each = |(outcome, count): (&String, &u64)| {
                counter(&[("outcome", outcome), ("server", name)], *count)
            };
            server.outcomes.iter().map(each)
        });
        let families = [
            family(
                "episodes_total",
                "Episodes that have come to this outcome, or whose agent ended in this state.",
                MetricType::COUNTER,
                episodes,
            ),
            family(
                "repair_seconds",
                "Time from the first notice of an episode to its first repair.",
                MetricType::HISTOGRAM,
                servers().map(|(name, server)| server.repairs(name)),
            ),
            family(
                "servers_down",
                "Running agents that can't use this server now.",
                MetricType::GAUGE,
                servers().map(|(name, _)| gauge(&[("server", name)], down.get(name).copied().unwrap_or(0))),
            ),
            family(
                "panes",
                "Supervised agents and shims that run now.",
                MetricType::GAUGE,
                [gauge(&[], panes.len())],
            ),
            family(
                "policy_trouble",
                "Running agents and shims whose policy has failed, has been refused or is past a limit.",
                MetricType::GAUGE,
                [gauge(&[], panes.iter().filter(|pane| pane.policy_trouble.is_some()).count())],
            ),
            family(
                "unreachable_processes",
                "Supervising processes that do not answer.",
                MetricType::GAUGE,
                unreachable.map(|count| gauge(&[], count)),
            ),
        ];
        let families: Vec<_> = families.into_iter().flatten().collect();
        TextEncoder.encode_to_string(&families).expect("each family has a name and a metric")
    }
}

impl OfServer {
    fn repairs(&self, name: &str) -> Metric {
        let bucket = |(&count, bound)| {
            let mut bucket = Bucket::default();
            bucket.set_cumulative_count(count);
            bucket.set_upper_bound(bound);
            bucket
        };
        let (mut metric, mut histogram) = (labelled(&[("server", name)]), Histogram::default());
        histogram.set_bucket(self.repairs_within.iter().zip(BOUNDS).map(bucket).collect());
        histogram.set_sample_count(self.outcomes[&Phase::Ok.to_string()]);
        histogram.set_sample_sum(self.repair_seconds);
        metric.set_histogram(histogram);
        metric
    }
}

// The `prometheus` crate's collectors can't be set to stored values, so these functions fill in its data model directly.

fn family(
    name: &str,
    help: &str,
    kind: MetricType,
    metrics: impl IntoIterator<Item = Metric>,
) -> Option<MetricFamily> {
    let mut family = MetricFamily::default();
    family.set_name(format!("mcpmend_{name}"));
    family.set_help(help.into());
    family.set_field_type(kind);
    family.set_metric(metrics.into_iter().collect());
    (!family.get_metric().is_empty()).then_some(family)
}

fn labelled(labels: &[(&str, &str)]) -> Metric {
    let pair = |&(name, value): &(&str, &str)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.into());
        pair.set_value(value.into());
        pair
    };
    Metric::from_label(labels.iter().map(pair).collect())
}

fn counter(labels: &[(&str, &str)], count: u64) -> Metric {
    let (mut metric, mut counter) = (labelled(labels), Counter::default());
    counter.set_value(count as f64);
    metric.set_counter(counter);
    metric
}

fn gauge(labels: &[(&str, &str)], count: usize) -> Metric {
    let (mut metric, mut gauge) = (labelled(labels), Gauge::default());
    gauge.set_value(count as f64);
    metric.set_gauge(gauge);
    metric
}
