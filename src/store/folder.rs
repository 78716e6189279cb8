//! One space's folder under `--out`, locked for the length of a search.

use std::fs;
use std::path::{Path, PathBuf};

use super::append_log::AppendLog;
use super::files::{self, FileError};
use super::naming::{folder_name, short_hash};
use super::owner::Owner;
use super::{Journal, Trial, freshness, inputs, journal, logs, migrate, ownership, stored, tables};
use crate::gpu::size::CardSize;
use crate::record::Recommendation;
use crate::script::Stamps;
use crate::space::{Schema, Space};

/// Running a quicker trial again costs less than flushing each one to the disk.
const SECONDS_WORTH_SYNCING: f64 = 1.0;

pub struct Folder {
    pub path: PathBuf,
    trials: Vec<Trial>,
    /// What the user should hear about the state in which the folder was found.
    pub remarks: Vec<String>,
    journal: AppendLog,
    owner: Owner,
    /// The stored recommendations are of an earlier version of the space.
    edited: bool,
    /// They do not say what they were found with.
    lacks_inputs: bool,
    has_new_trials: bool,
}

impl Folder {
    /// Locks the folder of `space`. A side experiment, named by `variant`, and a second space
    /// of the same name each get a folder of their own.
    pub fn claim(
        out: &Path,
        space: &Space,
        variant: &[String],
        wait: &mut dyn FnMut(&Path) -> bool,
    ) -> Result<Self, FileError> {
        let mut name = folder_name(&space.path, variant);
        let mut remarks = Vec::new();
        loop {
            let path = out.join(&name);
            if !ownership::is_free_for_results(&path) {
                remarks.push(format!(
                    "{} holds other files, and is left alone",
                    path.display()
                ));
                name += "--autotune";
                continue;
            }
            fs::create_dir_all(&path).map_err(FileError::on("create", &path))?;
            let mut journal = AppendLog::lock(&path.join(journal::FILE_NAME), wait)?;
            let owner = Owner::of(&path, space);
            let found = Owner::read(&path)?;
            if let Some(other) = &found
                && !other.is_same_space(&owner, &path)
            {
                let (folder, space) = (path.display(), &other.space);
                remarks.push(format!(
                    "{folder} belongs to another space, {space} from there"
                ));
                name = format!("{name}--{}", short_hash(&owner.space));
                continue;
            }
            if found.is_none() {
                owner.write(&path)?;
            }
            files::remove_partial_files(&path);
            let contents = journal.recover()?;
            remarks.extend(contents.damage);
            return Ok(Self {
                edited: found.as_ref().is_some_and(|found| found.was_edited(&owner)),
                lacks_inputs: found.is_some_and(|found| migrate::lacks_inputs(&found, &owner)),
                trials: contents.records,
                has_new_trials: false,
                path,
                remarks,
                journal,
                owner,
            });
        }
    }

    pub fn name(&self) -> String {
        self.path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into()
    }

    pub fn write_trials_table(&self) -> Result<(), FileError> {
        self.journal.sync()?;
        let modified = |name| fs::metadata(self.path.join(name)).ok()?.modified().ok();
        if !self.has_new_trials && modified(tables::TRIALS) > modified(journal::FILE_NAME) {
            return Ok(());
        }
        let table = tables::trials_csv(&self.trials);
        files::write_atomically(&self.path.join(tables::TRIALS), &table)
    }

    /// What the folder recommends now, leaving out the files that cannot be read.
    pub fn recommendations(&self, schemas: &[Schema]) -> Result<Vec<Recommendation>, FileError> {
        let sizes = stored::read_all(&self.path, schemas)?;
        Ok(sizes.into_values().flatten().collect())
    }

    /// Writes these sizes' files, keeps the other sizes', and returns warnings about either.
    pub fn publish<'a>(
        &mut self,
        space: &Space,
        schemas: &[Schema],
        answers: impl Iterator<Item = (&'a CardSize, &'a Recommendation)>,
    ) -> Result<Vec<String>, FileError> {
        let mut others = stored::read_all(&self.path, schemas)?;
        let (mut rows, mut warnings) = (Vec::<Recommendation>::new(), Vec::new());
        for (size, new) in answers {
            let old = others.get(&size.label).and_then(|old| old.as_ref().ok());
            if let Some(old) = old.filter(|old| old.for_size.is_none()) {
                warnings.extend(replacement_warning(old, new));
            }
            others.remove(&size.label);
            let row = new.as_stored();
            stored::write(&self.path, space, size, &row)?;
            rows.retain(|earlier| earlier.gpu_mem != row.gpu_mem);
            rows.push(row);
        }
        let holding = rows
            .iter()
            .filter(|it| it.fits() && it.speaks_for_its_cards());
        let holding = Vec::from_iter(
            holding.map(|it| (Some(it.gpu_mem.clone()), it.failing_cards().to_vec())),
        );
        let is_replaced = |card: &Recommendation| {
            let mut sizes = holding.iter();
            sizes.any(|(size, failing)| *size == card.for_size && !failing.contains(&card.gpu_mem))
        };
        for other in others.into_values() {
            match other {
                // Its size has a new answer, which holds on this card too.
                Ok(row) if is_replaced(&row) => stored::remove(&self.path, &row)?,
                Ok(row) => {
                    if self.lacks_inputs {
                        let size = &row.gpu_mem;
                        warnings.push(format!(
                            "the result for {size} does not name its inputs, so a change in them \
                             goes unnoticed; renew it with --gpu-mem {size}"
                        ));
                    }
                    let changed =
                        self.edited || freshness::has_changed_inputs(&self.path, space, &row);
                    rows.push(stored::keep(&self.path, row, changed)?);
                }
                Err(fault) => warnings.push(format!("{fault}; best.csv leaves it out")),
            }
        }
        rows.retain(|row| row.for_size.is_none());
        stored::sort(&mut rows);
        let table = tables::best_csv(&Vec::from_iter(&rows), &[]);
        files::write_atomically(&self.path.join(tables::BEST), &table)?;
        (self.owner.stores_no_fits, self.edited) = (true, false);
        self.owner.write(&self.path)?;

        let stale = rows.iter().filter(|row| row.stale);
        let sizes = Vec::from_iter(stale.map(|row| row.gpu_mem.as_str())).join(",");
        if !sizes.is_empty() {
            warnings.push(format!(
                "the results for {sizes} are of an earlier version of the space, and are marked \
                 stale; update them with --gpu-mem {sizes}"
            ));
        }
        Ok(warnings)
    }
}

impl Journal for Folder {
    fn folders(&self) -> &[PathBuf] {
        std::slice::from_ref(&self.path)
    }

    fn live_logs(&self) -> PathBuf {
        logs::logs_in(&self.path)
    }

    fn trials(&self) -> &[Trial] {
        &self.trials
    }

    fn log_of(&self, trial: &Trial) -> Option<PathBuf> {
        trial.log.as_ref().map(|log| self.path.join(log))
    }

    fn record(
        &mut self,
        mut trial: Trial,
        stamps: Option<Stamps>,
        log: Option<&str>,
    ) -> Result<(), FileError> {
        trial.inputs = inputs::keep(&self.path, stamps.unwrap_or_default())?;
        let number = format!("{:06}", self.trials.len() + 1);
        let kept = log
            .map(|log| logs::keep(&self.path, &number, log))
            .transpose();
        // The trial is worth keeping even when its log did not fit on the disk.
        trial.log = kept.as_ref().ok().cloned().flatten();
        let (runs, own_log) = (&mut trial.result.runs, log.zip(trial.log.as_deref()));
        let kept = kept.and(logs::keep_runs(&self.path, &number, runs, own_log));
        self.journal.append(&trial)?;
        if trial.result.seconds >= SECONDS_WORTH_SYNCING {
            self.journal.sync()?;
        }
        self.trials.push(trial);
        self.has_new_trials = true;
        kept
    }
}

fn replacement_warning(old: &Recommendation, new: &Recommendation) -> Option<String> {
    let difference = if old.evidence != new.evidence {
        format!("was {}", old.evidence)
    } else if old.settings.is_some() && old.settings != new.settings {
        "had another overhead, headroom or host limit".into()
    } else if old.proven && !new.proven {
        "was proven".into()
    } else {
        return None;
    };
    let size = &old.gpu_mem;
    Some(format!(
        "replaced the result for {size}, which {difference}"
    ))
}
