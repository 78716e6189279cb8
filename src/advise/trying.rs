//! Runs each choice of remedies as an edit of the command, and keeps what came of it.

use super::command_of;
use super::edit::{Edit, Refusal};
use super::plan::{Choice, Figures, Known, Plan};
use super::recipe::Base;
use super::remedies::{self, accumulation};
use super::script::Script;
use super::verify::{survey_of, verify};
use crate::diagnose::estimate;
use crate::export::steps_to_run;
use crate::gpu::models::most_like;
use crate::record::{Advice, Advised, NotApplied, Recommendation, Remedy, Survey};
use crate::space::{Config, Space, Subject};
use crate::study::{Context, Depth, Error, Variants};

/// A rehearsal whose peak is this many times its short trial's has seen something else.
const LATER_PEAK: f64 = 1.02;
/// The first compute capability with bf16 arithmetic.
const AMPERE: (u32, u32) = (8, 0);
const IS_A_SCRIPT: &str = "only a script has variants";

pub struct Trying<'a, 'c> {
    base: &'a Base<'a>,
    variants: &'a mut Variants<'c>,
    context: &'a Context<'a>,
    depth: Depth,
    space: Space,
    config: Config,
    unchanged: Recommendation,
    survey: Survey,
    ways_to_split: Vec<u64>,
    has_summed_loss: bool,
    attempts: Vec<(Choice, Result<Tried, Refusal>)>,
}

struct Tried {
    advised: Advised,
    figures: Option<Figures>,
    depth: Depth,
}

pub enum Rehearsed {
    Passed,
    /// Another may take its place.
    Failed,
    PeakedLater,
}

fn peaks_later(short: Option<u64>, rehearsed: Option<u64>) -> bool {
    short
        .zip(rehearsed)
        .is_some_and(|(short, whole)| whole as f64 > short as f64 * LATER_PEAK)
}

impl<'a, 'c> Trying<'a, 'c> {
    /// With the trial of the unchanged command.
    pub fn begin(
        base: &'a Base<'a>,
        variants: &'a mut Variants<'c>,
        mut depth: Depth,
        context: &'a Context,
    ) -> Result<Self, Error> {
        let space = base.space(&[])?;
        let mut unchanged = variants.measure(&space, depth, true)?;
        if unchanged.fits() && depth == Depth::Short {
            let short = unchanged.measurement.peak_tensor_bytes;
            unchanged = variants.measure(&space, Depth::ToTheEnd, true)?;
            if peaks_later(short, unchanged.measurement.peak_tensor_bytes) {
                depth = Depth::ToTheEnd;
            }
        }
        let mut trying = Self {
            base,
            variants,
            context,
            depth,
            config: space.default_config(),
            space,
            survey: survey_of(&unchanged.measurement),
            unchanged,
            ways_to_split: Vec::new(),
            has_summed_loss: false,
            attempts: Vec::new(),
        };
        trying.ways_to_split = accumulation::ways_to_split(&trying.script());
        Ok(trying)
    }

    fn script(&self) -> Script<'_> {
        let Subject::Command(command) = &self.space.subject else {
            unreachable!("{IS_A_SCRIPT}");
        };
        Script {
            command,
            config: &self.config,
            settings: self.base.settings,
            trial: &self.unchanged.measurement,
            survey: &self.survey,
            budget_bytes: self.unchanged.budget_bytes,
            has_bf16: self.variants.card().assumed_card().compute >= AMPERE,
            cards: self.base.cards,
            has_summed_loss: self.has_summed_loss,
        }
    }

    pub fn parts_to_fit(&self) -> u64 {
        let (ways, budget_bytes) = (&self.ways_to_split, self.unchanged.budget_bytes);
        match Figures::of(&self.unchanged, None) {
            Some(figures) => figures.parts_to_fit(ways, budget_bytes),
            None => ways.last().copied().unwrap_or(1),
        }
    }

    pub fn why_slack_is_not_the_trouble(&self) -> Option<&'static str> {
        if self.unchanged.fits() {
            return Some("it has room for its allocator's slack");
        }
        let is_over = self.script().peak_bytes() > self.unchanged.budget_bytes;
        is_over.then_some("its tensors alone are over the budget")
    }

    /// `None` without a whole peak to go by.
    pub fn plan(&self, keeps_results: bool) -> Option<Plan<'_>> {
        let known = |(choice, tried): &(Choice, Result<Tried, Refusal>)| {
            let tried = tried.as_ref().ok();
            // That it does not help alone says nothing of its combinations.
            let is_apart = choice.remedies.iter().eq([&Remedy::ExpandableSegments]);
            (tried.is_some() || !is_apart).then(|| Known {
                choice: choice.clone(),
                figures: tried.and_then(|it| it.figures),
                has_failed: tried.is_none(),
                fits: tried.is_some_and(|it| it.advised.fits),
                same_results: tried.is_some_and(|it| it.advised.same_results),
            })
        };
        Some(Plan {
            unchanged: Figures::of(&self.unchanged, None)?,
            known: self.attempts.iter().filter_map(known).collect(),
            ways_to_split: &self.ways_to_split,
            budget_bytes: self.unchanged.budget_bytes,
            keeps_results,
        })
    }

    pub fn pass_over(&mut self, choice: Choice, why: &str) {
        self.attempts.push((choice, Err(why.into())));
    }

    pub fn attempt(&mut self, choice: Choice) -> Result<(), Error> {
        let tried = self.run(&choice, self.depth)?;
        self.attempts.push((choice, tried));
        Ok(())
    }

    pub fn rehearse_the_recommended(&mut self) -> Result<Rehearsed, Error> {
        for short in self.advice()?.recommended() {
            let choice = Choice::new(short.changes.clone(), short.parts);
            let is_it = |(other, tried): &(Choice, Result<Tried, Refusal>)| {
                *other == choice && tried.as_ref().is_ok_and(|it| it.depth == Depth::Short)
            };
            let Some(position) = self.attempts.iter().position(is_it) else {
                continue;
            };
            self.attempts[position].1 = self.run(&choice, Depth::ToTheEnd)?;
            return Ok(
                match self.attempts[position].1.as_ref().map(|it| &it.advised) {
                    Ok(whole) if whole.fits => self.rehearse_the_recommended()?,
                    Ok(whole) if peaks_later(short.peak_tensor_bytes, whole.peak_tensor_bytes) => {
                        Rehearsed::PeakedLater
                    }
                    _ => Rehearsed::Failed,
                },
            );
        }
        Ok(Rehearsed::Passed)
    }

    fn edited(&self, choice: &Choice) -> Result<(Edit, Space), Refusal> {
        let edit = remedies::edit(choice, &self.script())?;
        let knobs = edit.knobs.iter().map(|(knob, it)| format!("{knob}={it}"));
        let mut space = self
            .base
            .space(&Vec::from_iter(knobs))
            .map_err(|it| it.to_string())?;
        if let Ok(Some(reason)) = space.exclusion(&space.default_config()) {
            return Err(reason);
        }
        edit.apply_to(command_of(&mut space).expect(IS_A_SCRIPT))?;
        Ok((edit, space))
    }

    fn run(&mut self, choice: &Choice, depth: Depth) -> Result<Result<Tried, Refusal>, Error> {
        let (mut edit, space) = match self.edited(choice) {
            Ok(edited) => edited,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let changes = Vec::from_iter(choice.remedies.clone());
        let title = Remedy::title(&changes, choice.parts);
        self.context.observer.note(&format!("trying {title}"));
        // PyTorch reads its allocator's variable as it is imported.
        let found = match self
            .variants
            .measure(&space, depth, edit.variable.is_none())
        {
            Err(Error::Trial { summary, .. }) => return Ok(Err(summary)),
            other => other?,
        };
        let after = survey_of(&found.measurement);
        if !self.has_summed_loss
            && choice.parts > 1
            && accumulation::was_divided_in_vain(&self.survey, &after, choice.parts)
        {
            self.has_summed_loss = true;
            return self.run(choice, depth);
        }
        if let Err(refusal) = verify(choice, &self.unchanged, &found, &mut edit) {
            return Ok(Err(refusal));
        }
        let advised = self.advised(choice, edit, &space, &found)?;
        let figures = Figures::of(&found, advised.relative_speed);
        Ok(Ok(Tried {
            advised,
            figures,
            depth,
        }))
    }

    /// A card whose rates are not known ranks its remedies as the one that is most like it.
    fn step_seconds(&self, found: &Recommendation) -> Option<f64> {
        let (trial, card) = (&found.measurement, self.variants.card().assumed_card());
        let estimated = || {
            let cluster = &self.context.options.cluster;
            let like = || estimate(trial, most_like(card.compute, card.sold_gb), cluster);
            Some(found.estimated_timing.clone().or_else(like)?.step_seconds)
        };
        trial.timing.map(|it| it.step_seconds).or_else(estimated)
    }

    fn advised(
        &self,
        choice: &Choice,
        mut edit: Edit,
        space: &Space,
        found: &Recommendation,
    ) -> Result<Advised, Error> {
        let changes = Vec::from_iter(choice.remedies.clone());
        let title = Remedy::title(&changes, choice.parts);
        let (config, trial) = (space.default_config(), &found.measurement);
        let label = title.replace(" + ", "-").replace(' ', "-");
        let command = steps_to_run(space, &config, &label)?.join(" && ");
        let folder = &self.script().command.directory;
        let patch = edit.patch(folder);
        let changes_command = edit.changes_command() || self.base.recipe.is_some();
        (self.base.differences.iter()).for_each(|it| edit.warn(it));
        let seconds = self
            .step_seconds(found)
            .zip(self.step_seconds(&self.unchanged));
        let relative_speed = seconds.map(|(own, unchanged)| unchanged / own);
        Ok(Advised {
            changes,
            parts: choice.parts,
            fits: found.fits(),
            rehearsed: trial.rehearsed,
            complete: trial.is_complete(),
            unseen: trial.unseen.clone(),
            peak_tensor_bytes: trial.whole_peak(),
            peak_reserved_bytes: trial.peak_reserved_bytes.filter(|_| trial.is_whole()),
            estimated_timing: found.estimated_timing.clone(),
            relative_speed,
            same_results: !edit.changes_results,
            edit: patch
                .iter()
                .chain(changes_command.then_some(&command))
                .cloned()
                .collect(),
            places: edit.places(folder),
            notes: Vec::from_iter(edit.notes),
            patch,
            command,
            config,
        })
    }

    pub fn advice(&self) -> Result<Advice, Error> {
        let (mut ranked, mut not_applied) = (Vec::new(), Vec::new());
        for (choice, tried) in &self.attempts {
            match tried {
                Ok(Tried { advised: it, .. }) => {
                    let seconds = 1.0 / it.relative_speed.unwrap_or(1.0);
                    let cost = match it.fits {
                        true => choice.cost(seconds, it.same_results),
                        false => it.peak_tensor_bytes.unwrap_or(u64::MAX) as f64,
                    };
                    ranked.push((cost, it.clone()));
                }
                Err(reason) => not_applied.push(NotApplied {
                    changes: Vec::from_iter(choice.remedies.clone()),
                    reason: reason.clone(),
                }),
            }
        }
        // Where it needs nothing more, the command for fewer cards is the best advice.
        if self.base.recipe.is_some() && self.unchanged.fits() {
            let choice = Choice::new([Remedy::Accumulation], 1);
            ranked.push((
                0.0,
                self.advised(&choice, Edit::default(), &self.space, &self.unchanged)?,
            ));
        }
        ranked.sort_by(|a, b| b.1.fits.cmp(&a.1.fits).then(a.0.total_cmp(&b.0)));
        Ok(Advice {
            command: steps_to_run(&self.space, &self.config, "unchanged")?.join(" && "),
            recipe: self.base.recipe,
            unchanged: self.unchanged.clone(),
            remedies: ranked.into_iter().map(|(_, advised)| advised).collect(),
            not_applied,
        })
    }
}
