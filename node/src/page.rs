//! Samples, gathered into families. The `prometheus` crate writes them, and escapes their labels.

use std::collections::BTreeMap;
use std::fmt::Display;

use prometheus::TextEncoder;
use prometheus::proto::{
    self, Bucket, Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType,
};
use tailrace_dataplane_machines::metrics::Histogram;

pub type Labels<'a> = &'a [(&'static str, &'a dyn Display)];

/// What a sample can be made of.
pub trait Number {
    fn to_f64(self) -> f64;
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Number for $type {
            fn to_f64(self) -> f64 {
                self as f64
            }
        }
    )*};
}

numbers!(u64, usize, f64);

impl Number for bool {
    fn to_f64(self) -> f64 {
        self.into()
    }
}

/// Names are given without `tailrace_`.
#[derive(Default)]
pub struct Page(BTreeMap<&'static str, MetricFamily>);

impl Page {
    fn add(
        &mut self,
        name: &'static str,
        help: &str,
        kind: MetricType,
        labels: Labels,
    ) -> &mut Metric {
        let family = self.0.entry(name).or_insert_with(|| {
            let mut family = MetricFamily::default();
            family.set_name(format!("tailrace_{name}"));
            family.set_help(format!("{help}."));
            family.set_field_type(kind);
            family
        });
        let pairs = labels.iter().map(|(name, value)| {
            let mut pair = LabelPair::default();
            pair.set_name((*name).into());
            pair.set_value(value.to_string());
            pair
        });
        family.mut_metric().push_mut(Metric::from_label(pairs.collect()))
    }

    pub fn gauge(&mut self, name: &'static str, help: &str, labels: Labels, value: impl Number) {
        let mut gauge = Gauge::default();
        gauge.set_value(value.to_f64());
        self.add(name, help, MetricType::GAUGE, labels).set_gauge(gauge);
    }

    pub fn counter(&mut self, name: &'static str, help: &str, labels: Labels, value: impl Number) {
        let mut counter = Counter::default();
        counter.set_value(value.to_f64());
        self.add(name, help, MetricType::COUNTER, labels).set_counter(counter);
    }

    pub fn histogram(&mut self, name: &'static str, help: &str, labels: Labels, of: &Histogram) {
        let (mut histogram, mut count) = (proto::Histogram::default(), 0);
        let buckets = (0..Histogram::BOUNDS).map(|at| {
            let mut bucket = Bucket::default();
            count += of.counts[at];
            bucket.set_cumulative_count(count);
            bucket.set_upper_bound(Histogram::bound_ns(at) as f64 / 1e9);
            bucket
        });
        histogram.set_bucket(buckets.collect());
        histogram.set_sample_count(of.counts.iter().sum());
        histogram.set_sample_sum(of.sum_ns as f64 / 1e9);
        self.add(name, help, MetricType::HISTOGRAM, labels).set_histogram(histogram);
    }

    pub fn finish(self) -> String {
        let families = Vec::from_iter(self.0.into_values());
        TextEncoder::new().encode_to_string(&families).expect("each family has a name and a sample")
    }
}
