//! Whether a nursery's fork can be the process that a cold trial would have started.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;

/// The probe reads these only once the script has PyTorch. All else must be as in the nursery.
const ORDERS_OF_ONE_TRIAL: [&str; 11] = [
    "budget_bytes",
    "clock_seconds",
    "context_bytes",
    "goes_past_oom",
    "only_steers",
    "has_cudnn_plans",
    "is_nursery",
    "learns_recipe",
    "length_limit",
    "plan",
    "rehearsal_seconds",
];
/// The loader reads these where nothing can watch.
const LOADER_VARIABLES: [&str; 2] = ["LD_PRELOAD", "LD_LIBRARY_PATH"];

type Variables = BTreeMap<String, String>;

#[derive(Deserialize)]
pub struct Fork {
    nursery: Process,
    /// The one that it is to stand in for.
    stub: Process,
    /// The nursery's variables as it started, before its imports and after them.
    stages: Vec<Variables>,
    /// The variables that the nursery has looked up, and those that the probe sets in any process.
    read: BTreeSet<String>,
    probes_own: BTreeSet<String>,
    /// The script's own modules that have the name of one which the nursery has imported.
    namesakes: Vec<String>,
}

#[derive(Deserialize)]
struct Process {
    interpreter: Value,
    flags: Vec<String>,
    directory: String,
    variables: Variables,
    open_files: BTreeSet<(i32, String)>,
    /// Its orders and its surroundings.
    settings: IndexMap<String, Value>,
}

impl Fork {
    /// Why it cannot.
    pub fn difference(&self) -> Option<String> {
        let (nursery, stub) = (&self.nursery, &self.stub);
        let parts = [
            ("interpreter", stub.interpreter != nursery.interpreter),
            ("flag", stub.flags != nursery.flags),
            ("directory", stub.directory != nursery.directory),
        ];
        if let Some((part, _)) = parts.iter().find(|(_, differs)| *differs) {
            return Some(format!(
                "its Python starts with another {part} in each trial"
            ));
        }
        if !stub.open_files.is_subset(&nursery.open_files) {
            return Some("its launcher passes it open files".into());
        }
        for (name, value) in &stub.settings {
            let is_fixed = !ORDERS_OF_ONE_TRIAL.contains(&name.as_str());
            if is_fixed && nursery.settings.get(name) != Some(value) {
                let name = name.replace('_', " ");
                return Some(format!("its trials differ in their {name}"));
            }
        }
        let read = &self.read | &LOADER_VARIABLES.map(String::from).into();
        for name in read.difference(&self.probes_own) {
            let value = stub.variables.get(name);
            if self.stages.iter().all(|stage| stage.get(name) != value) {
                return Some(format!(
                    "its imports read {name}, which differs between trials"
                ));
            }
        }
        let module = self.namesakes.first()?;
        Some(format!("its own {module} hides an installed module"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Of a stub that is like its nursery but for one field.
    fn difference(field: &str, value: Value) -> Option<String> {
        let nursery = json!({
            "interpreter": "python", "flags": [], "directory": "/", "variables": {"READ": "1"},
            "open_files": [], "settings": {"budget_bytes": 1, "real_folders": []},
        });
        let mut stub = nursery.clone();
        stub[field] = value;
        let fork = json!({
            "nursery": nursery, "stub": stub, "stages": [{"READ": "1"}, {"READ": "2"}],
            "read": ["READ", "OURS"], "probes_own": ["OURS"], "namesakes": [],
        });
        serde_json::from_value::<Fork>(fork).unwrap().difference()
    }

    #[test]
    fn a_fork_may_differ_in_what_the_imports_did_not_see() {
        let variables = json!({"READ": "2", "OURS": "1", "UNREAD": "1"});
        assert_eq!(difference("variables", variables), None);
        assert_eq!(difference("settings", json!({"budget_bytes": 2})), None);
    }

    #[test]
    fn any_other_difference_is_named() {
        for (field, value, words) in [
            ("flags", json!(["-O"]), "another flag"),
            ("open_files", json!([[3, "pipe"]]), "open files"),
            ("settings", json!({"real_folders": ["/a"]}), "real folders"),
            ("variables", json!({"READ": "3"}), "read READ"),
            ("variables", json!({"READ": "1", "LD_PRELOAD": "a"}), "LD_"),
        ] {
            assert!(difference(field, value).unwrap().contains(words), "{words}");
        }
    }
}
