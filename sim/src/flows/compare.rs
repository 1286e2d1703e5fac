//! The checker: a flow's output beside that of a run without failures, on the same input.

use std::collections::BTreeMap;

use serde_json::Value;

use super::files::Recovery;

/// What a flow has written.
#[derive(Clone, Debug, Default)]
pub struct Written {
    pub output: Vec<String>,
    pub errors: Vec<String>,
    /// Each of its versions, with the operators that it has changed.
    pub updates: Vec<(u32, Vec<String>)>,
}

impl Written {
    /// Each record with its count, and how many gaps amnesia has reported. Offsets differ after a gap in
    /// the log, so they are left out, and so are the reports of such gaps.
    fn tally(&self) -> (BTreeMap<String, usize>, usize) {
        let (mut tally, mut forgotten) = (BTreeMap::new(), 0);
        let errors = self.errors.iter().filter_map(|text| {
            let mut error: Value = serde_json::from_str(text).expect("an error is JSON");
            let reason = error["reason"].as_str().expect("it has a reason");
            forgotten += usize::from(reason.starts_with("amnesia"));
            let is_kept =
                !reason.starts_with("amnesia") && !reason.starts_with("the log has a gap");
            error["offset"] = Value::Null;
            is_kept.then(|| error.to_string())
        });
        self.output
            .iter()
            .cloned()
            .chain(errors)
            .for_each(|text| *tally.entry(text).or_default() += 1);
        (tally, forgotten)
    }

    pub fn check(&self, reference: &Self, recovery: Recovery) -> Result<(), String> {
        let ((own, forgotten), (wanted, _)) = (self.tally(), reference.tally());
        if forgotten > 0 && recovery != Recovery::Gap {
            return Err("it reports amnesia".into());
        }
        for record in own.keys().chain(wanted.keys()) {
            let [has, should] =
                [&own, &wanted].map(|tally| tally.get(record).copied().unwrap_or(0));
            let is_allowed = match recovery {
                Recovery::Rollback if should > 0 => has >= should,
                Recovery::Gap if forgotten > 0 => has <= should,
                _ => has == should,
            };
            if !is_allowed {
                return Err(format!(
                    "it has {has} of {record}, and a run without failures {should}"
                ));
            }
        }
        Ok(())
    }
}
