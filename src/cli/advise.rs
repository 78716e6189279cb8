//! `autotune advise`.

use std::ptr;

use clap::ArgMatches;

use super::describe::{self, block, line};
use super::drafting::{self, Given, Source};
use super::options::{EffortOptions, Overrides, TrialOptions};
use super::progress::Progress;
use super::{Error, Exit, output};
use crate::advise::advise;
use crate::draft::{BATCH, Draft, Question};
use crate::export::{counted, printable};
use crate::record::{Advice, Advised, EstimatedTiming, Remedy, json};
use crate::space::Space;
use crate::store;
use crate::study::Context;
use crate::workload::Catalog;

const BEST_SHOWN: usize = 3;

#[derive(clap::Args)]
#[command(after_help = "\
Each remedy is tried as an edit of the command, or of a copy of its source. No file is changed.

Examples:
  autotune advise --gpu t4 -- python train.py --batch-size 64
  autotune advise space.toml --gpu-mem 11G --set batch_size=32")]
pub struct Args {
    #[command(flatten)]
    source: Source,

    #[command(flatten)]
    overrides: Overrides,

    #[command(flatten)]
    trials: TrialOptions,

    /// Try each remedy alone, and no combinations
    #[arg(long)]
    verdict_only: bool,
}

pub fn run(mut args: Args, matches: &ArgMatches, catalog: &Catalog) -> Result<Exit, Error> {
    let progress = Progress::new();
    let effort = EffortOptions::default();
    let mut context = args.trials.context(&effort, matches, catalog, &progress)?;
    context.options.verdict_only = args.verdict_only;
    if context.options.sizes.len() > 1 {
        let error = Error::bad_input("advice is for one card, and several are given");
        return Err(error.hint("name one; `autotune check` compares several"));
    }
    let advice = find(&args, &context)?;
    if let Err(error) = store::advice::keep(&context.options.out, &advice) {
        context.observer.warn(&error.to_string());
    }
    drop(context);
    drop(progress);

    if args.trials.json {
        output::print_json(&json::advised(&advice, args.trials.typed_size(0)))?;
    } else {
        output::print(&show(&advice))?;
    }
    for warning in &advice.unchanged.measurement.warnings {
        output::warn(format_args!("{} [{}]", warning.message, warning.code));
    }
    Ok(match advice.recommended().first() {
        Some(best) if args.trials.strict && !best.complete => Exit::Incomplete,
        Some(_) => Exit::Done,
        None => args.trials.exit([&advice.unchanged].into_iter()),
    })
}

fn find(args: &Args, context: &Context) -> Result<Advice, Error> {
    let set = &args.overrides.settings()[..];
    let gpus = args.overrides.gpus;
    let line = match args.source.given()? {
        Given::Command(line) => line,
        Given::File(file) => {
            let load =
                |more: &[String]| Space::load(&file, &context.schemas, &[set, more].concat());
            return Ok(advise(&load, &[], gpus, context)?);
        }
    };
    drafting::require_sizes(context)?;
    let settings = drafting::settings(Question::about(&line), &context.interrupt)?;
    let mut draft = Draft::new(&line, &settings);
    let own = Vec::from_iter(draft.batch_size().map(|size| format!("{BATCH}={size}")));
    if own.is_empty() && draft.has_batch() && set.len() == usize::from(gpus.is_some()) {
        draft = Draft::as_typed(&line);
    }
    let (path, text) = (drafting::file_name(&line), draft.to_string());
    let parse = |more: &[String]| Space::parse(&path, &text, &[], &[&own, set, more].concat());
    drafting::require_a_batch(&parse(&[])?)?;
    Ok(advise(&parse, &settings, gpus, context)?)
}

fn show(advice: &Advice) -> String {
    let (unchanged, recommended) = (&advice.unchanged, advice.recommended());
    let mut lines = vec![line(
        "peak",
        describe::peaks((&unchanged.measurement).into()),
    )];
    lines.extend(describe::failure(&unchanged.measurement));
    lines.extend(
        unchanged
            .measurement
            .unseen
            .iter()
            .map(|it| line("not seen", printable(&it.message))),
    );
    lines.push(line("budget", describe::budget(unchanged)));
    let mut blocks = vec![block(
        &describe::heading(unchanged, advice.verdict()),
        lines,
    )];
    blocks.extend(advice.recipe.map(|it| {
        let (batch, gpus) = (it.effective_batch, counted(it.gpus.into(), "card"));
        let (asked, command) = (it.gpus_asked, printable(&advice.command));
        format!(
            "That is your effective batch of {batch}, on {gpus} in place of {asked}:\n  {command}"
        )
    }));
    blocks.extend((!advice.remedies.is_empty()).then(|| table(advice)));
    let refusals = advice.not_applied.iter();
    let refusals = refusals.map(|it| line(&Remedy::title(&it.changes, 1), printable(&it.reason)));
    blocks.extend((!advice.not_applied.is_empty()).then(|| block("Not applied", refusals)));
    let headings = ["The fastest that fits", "The fastest with the same results"];
    blocks.extend(
        headings
            .iter()
            .zip(recommended)
            .map(|(it, advised)| edit(it, advised)),
    );
    blocks.join("\n\n")
}

fn table(advice: &Advice) -> String {
    let row = |it: &Advised| {
        let results = if it.same_results { "same" } else { "differ" };
        vec![
            it.title(),
            it.verdict(advice.unchanged.budget_bytes).into(),
            describe::bytes(it.peak_tensor_bytes),
            it.change_in_speed(),
            results.into(),
            printable(&it.places.join(" ")),
        ]
    };
    let headings = ["", "fits", "peak", "speed", "results", "edit"].map(String::from);
    // Of the combinations, the best few that fit, or else the one that came closest.
    let recommended = advice.recommended();
    let is_shown = |(rank, it): &(usize, &Advised)| {
        let is_among_the_best = *rank == 0 || it.fits && *rank < BEST_SHOWN;
        let is_recommended = recommended.iter().any(|other| ptr::eq(*other, *it));
        it.changes.len() == 1 || is_among_the_best || is_recommended
    };
    let shown = advice.remedies.iter().enumerate().filter(is_shown);
    let rows = [headings.into()]
        .into_iter()
        .chain(shown.map(|it| row(it.1)));
    format!(
        "{}\n  The estimate of speed {}.\n  --json and `autotune report` have all that was tried, with every edit.",
        block("Remedies, best first", rows),
        EstimatedTiming::CAVEAT
    )
}

/// Not indented, so that it can be given to `patch` or to a shell.
fn edit(heading: &str, advised: &Advised) -> String {
    let notes = advised.notes.iter().map(|it| line("note", it));
    let unseen = (advised.unseen.iter()).map(|it| line("not seen", printable(&it.message)));
    let heading = block(
        &format!("{heading}: {}", advised.title()),
        notes.chain(unseen),
    );
    // `patch` needs the file's own ends of lines.
    let is_harmless = |c: &char| !c.is_control() || "\n\t".contains(*c);
    let pieces = advised.edit.split("\r\n");
    let pieces = pieces.map(|it| String::from_iter(it.chars().filter(is_harmless)));
    let edit = Vec::from_iter(pieces).join("\r\n");
    format!("{heading}\n\n{}", edit.trim_end_matches('\n'))
}
