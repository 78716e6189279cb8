//! Searches many spaces unattended, and keeps the history that tells a regression.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::thread;

use jiff::{SignedDuration, Timestamp};

use super::answer::{self, Searched};
use super::found::Found;
use super::space_files::space_files;
use super::trials::Trials;
use super::venue::Venues;
use super::{Context, Error, drift, resume};
use crate::exec;
use crate::gpu::local;
use crate::record::Recommendation;
use crate::record::json::Best;
use crate::space::Space;
use crate::store::history::{Circumstances, Event, History, Sweep, SweptSize, SweptSpace};
use crate::store::{FileError, baseline, folder_name};

/// After this long, an unfinished sweep's trials are no longer fresh measurements.
const RESUMABLE_FOR: SignedDuration = SignedDuration::from_hours(7 * 24);

pub struct SweepOptions {
    /// Space files, and folders of them.
    pub paths: Vec<PathBuf>,
    /// The fraction by which a peak may grow.
    pub threshold: f64,
}

pub struct Swept {
    pub started: Timestamp,
    pub resumed: bool,
    /// Those that it got to, broken ones included.
    pub spaces: Vec<SpaceOutcome>,
    /// Those that an interrupt or the time limit left undone.
    pub remaining: Vec<PathBuf>,
    /// Why the history could not be kept. The sweep then stays unfinished.
    pub failure: Option<FileError>,
    history: History,
}

impl Swept {
    /// Call this once the user has been told. Until then the next sweep finds the same regressions.
    pub fn close(&mut self, accepts: bool) -> Result<(), FileError> {
        let is_finished = self.remaining.is_empty() && self.failure.is_none();
        if is_finished {
            let finished = Event::Finished(Timestamp::now());
            self.history.record(self.started, finished)?;
        }
        for space in self.spaces.iter().filter(|_| is_finished || accepts) {
            if let Ok((_, searched)) = &space.result {
                drift::acknowledge(&searched.folder, &space.sizes, accepts)?;
            }
        }
        Ok(())
    }
}

pub struct SpaceOutcome {
    pub file: PathBuf,
    /// Those that were compared, even if their files could not be written afterwards.
    pub sizes: Vec<SweptSize>,
    pub result: Result<(Space, Searched), Error>,
}

pub fn sweep(options: &SweepOptions, context: &Context) -> Result<Swept, Error> {
    let files = space_files(&options.paths)?;
    let mut history = History::lock(&context.options.out, &mut context.waiter())?;
    history
        .damage
        .iter()
        .for_each(|damage| context.observer.warn(damage));
    let circumstances = circumstances(options, context)?;
    let unfinished =
        resumable(&history.sweeps, &circumstances).filter(|_| !context.options.search.fresh);
    let started = unfinished.unwrap_or_else(Timestamp::now);
    match unfinished {
        Some(_) => context
            .observer
            .note(&format!("resuming the sweep of {started:.0}")),
        None => history.record(started, Event::Started(circumstances))?,
    }

    let mut sweeper = Sweeper {
        history,
        started,
        is_resumed: unfinished.is_some(),
        threshold: options.threshold,
        files: files.iter().map(|file| tidy(file)).collect(),
        context,
    };
    let (mut spaces, mut failure) = (Vec::new(), None);
    for file in by_longest_wait(&files, &sweeper.history.sweeps) {
        if context.interrupt.is_set() || failure.is_some() {
            break;
        }
        let mut sizes = Vec::new();
        let result = sweeper.sweep_space(file, &mut sizes);
        match &result {
            Err(Error::Interrupted) => {
                // One that took all the time has had its turn, or it would starve the others.
                if spaces.is_empty() && !sweeper.has_recorded(file) {
                    failure = sweeper
                        .record_failure(file, "the sweep stopped before it was done".into())
                        .err();
                }
                break;
            }
            Err(error) if sizes.is_empty() => {
                failure = sweeper.record_failure(file, error.to_string()).err()
            }
            _ => {}
        }
        let file = file.clone();
        spaces.push(SpaceOutcome {
            file,
            sizes,
            result,
        });
    }
    spaces.sort_by_key(|space| files.iter().position(|file| *file == space.file));
    let mut remaining = files;
    remaining.retain(|file| spaces.iter().all(|space| space.file != *file));
    Ok(Swept {
        started,
        resumed: unfinished.is_some(),
        spaces,
        remaining,
        failure,
        history: sweeper.history,
    })
}

struct Sweeper<'a> {
    history: History,
    started: Timestamp,
    is_resumed: bool,
    threshold: f64,
    files: Vec<String>,
    context: &'a Context<'a>,
}

impl Sweeper<'_> {
    fn sweep_space(
        &mut self,
        file: &Path,
        sizes: &mut Vec<SweptSize>,
    ) -> Result<(Space, Searched), Error> {
        let context = self.context;
        let space = Space::load(file, &context.schemas, &[])?;
        let venues = Venues::to_search(&space, context)?;
        let mut folder = answer::claim(&space, context)?;
        let (path, stored) = (
            folder.path.clone(),
            folder.recommendations(&context.schemas)?,
        );
        let searched =
            answer::publish(&space, context, &mut folder, Some(self.started), |trials| {
                if self.is_resumed && !resume::still_stands(trials, &venues)? {
                    let file = file.display();
                    context.observer.note(&format!(
                        "{file} has changed since, so it is measured again"
                    ));
                    trials.start_afresh();
                }
                let found = answer::find(trials, &venues)?;
                self.compare_and_record(trials, &venues, (&path, &stored), &found, sizes)?;
                Ok(found)
            })?;
        Ok((space, searched))
    }

    /// Comes before the files are replaced, because they may be all there is to compare with.
    fn compare_and_record(
        &mut self,
        trials: &mut Trials,
        venues: &Venues,
        (own, stored): (&Path, &[Recommendation]),
        found: &[Found],
        sizes: &mut Vec<SweptSize>,
    ) -> Result<(), Error> {
        let name = own.file_name().unwrap_or_default().to_string_lossy();
        let (mut earlier, mut baselines) = (self.earlier(&name), baseline::read(own)?);
        // The stored files stand in for the history in a fresh clone.
        earlier.extend(stored.iter().map(Best::from));
        if earlier.is_empty()
            && let Some(name) = self.predecessor(&trials.space.path, own)
        {
            (earlier, baselines) = (
                self.earlier(name),
                baseline::read(&own.with_file_name(name))?,
            );
        }
        for found in found {
            sizes.push(drift::assess(
                trials,
                venues,
                found,
                &earlier,
                &mut baselines,
                self.threshold,
            )?);
        }
        baseline::write(own, baselines)?;
        Ok(self.record(SweptSpace {
            name: name.into(),
            file: tidy(&trials.space.path),
            sizes: sizes.clone(),
            error: None,
        })?)
    }

    /// The folder of the same space in another checkout, where checkouts share one `--out`.
    fn predecessor(&self, file: &Path, own: &Path) -> Option<&str> {
        let is_it = |swept: &&SweptSpace| {
            Path::new(&swept.file).file_name() == file.file_name()
                && (swept.file == tidy(file) || !self.files.contains(&swept.file))
                && !swept.sizes.is_empty()
                && baseline::have_one_definition(own, &own.with_file_name(&swept.name))
        };
        let mut swept = self.history.sweeps.iter().flat_map(|sweep| &sweep.spaces);
        swept.rfind(is_it).map(|swept| swept.name.as_str())
    }

    /// What the recommendations in the folder `name` have been, newest first.
    fn earlier(&self, name: &str) -> Vec<Best> {
        let mut earlier = Vec::new();
        for sweep in self.history.sweeps.iter().rev() {
            let sizes = sweep
                .spaces
                .iter()
                .filter(|space| space.name == name)
                .flat_map(|space| &space.sizes);
            if sweep.finished.is_some() {
                earlier.extend(sizes.map(|size| size.best.clone()));
            } else {
                // An unfinished sweep may never have reported, so its own baseline still stands.
                earlier.extend(sizes.filter_map(|size| Some(size.comparison.clone()?.previous)));
            }
        }
        earlier
    }

    fn has_recorded(&self, file: &Path) -> bool {
        let sweeps = self.history.sweeps.iter();
        let own = sweeps.filter(|sweep| sweep.started == self.started);
        own.flat_map(|sweep| &sweep.spaces)
            .any(|space| space.file == tidy(file))
    }

    fn record_failure(&mut self, file: &Path, why: String) -> Result<(), FileError> {
        self.record(SweptSpace {
            name: folder_name(file, &[]),
            file: tidy(file),
            sizes: Vec::new(),
            error: Some(why),
        })
    }

    fn record(&mut self, space: SweptSpace) -> Result<(), FileError> {
        self.history.record(self.started, Event::Searched(space))
    }
}

/// The spaces that have waited longest come first, so that sweeps which always run out of time
/// still reach them all.
fn by_longest_wait<'a>(files: &'a [PathBuf], sweeps: &[Sweep]) -> Vec<&'a PathBuf> {
    let turns: Vec<_> = sweeps.iter().flat_map(|sweep| &sweep.spaces).collect();
    let mut queue: Vec<_> = files.iter().collect();
    queue.sort_by_cached_key(|file| {
        let file = tidy(file);
        turns.iter().rposition(|turn| turn.file == file)
    });
    queue
}

fn tidy(path: &Path) -> String {
    path.components().as_path().display().to_string()
}

fn resumable(sweeps: &[Sweep], now: &Circumstances) -> Option<Timestamp> {
    let last = sweeps
        .iter()
        .rfind(|sweep| sweep.circumstances.paths == now.paths)?;
    let is_recent = Timestamp::now().duration_since(last.started) < RESUMABLE_FOR;
    let is_resumable =
        last.finished.is_none() && last.circumstances.build == now.build && is_recent;
    is_resumable.then_some(last.started)
}

fn circumstances(options: &SweepOptions, context: &Context) -> Result<Circumstances, Error> {
    let system = rustix::system::uname();
    let parts = [system.sysname(), system.release(), system.machine()];
    let launcher = &context.options.launcher;
    Ok(Circumstances {
        paths: options.paths.iter().map(|path| tidy(path)).collect(),
        version: env!("CARGO_PKG_VERSION").into(),
        build: exec::build_id()?.into(),
        libtorch: cfg!(feature = "tch"),
        host: system.nodename().to_string_lossy().into(),
        system: parts.map(|part| part.to_string_lossy()).join(" "),
        cores: thread::available_parallelism().map_or(1, NonZero::get),
        cards: local::visible()
            .into_iter()
            .flatten()
            .map(|card| card.name)
            .collect(),
        driver: local::driver_version(),
        launcher: (!launcher.is_empty()).then(|| launcher.join(" ")),
    })
}
