//! Tries remedies for a lack of memory, alone and together. A trial runs the very edit that is printed.

mod edit;
mod plan;
mod recipe;
mod remedies;
mod script;
mod source;
mod trying;
mod verify;

use plan::{Choice, Plan};
use recipe::Base;
use trying::Trying;

use crate::draft::Setting;
use crate::record::{Advice, Remedy};
use crate::space::{Command, Space, SpaceError, Subject};
use crate::study::{Context, Depth, Error, Variants};

/// Gives the user's space with these further `KNOB=VALUE`.
pub type WithKnobs<'a> = &'a dyn Fn(&[String]) -> Result<Space, SpaceError>;

/// How many combinations are aimed at before the strongest is tried, and again after it.
const AIMS: usize = 3;

/// `settings` are the script's options, where it was asked, and `gpus` is how many cards the user has.
pub fn advise(
    with_knobs: WithKnobs,
    settings: &[Setting],
    gpus: Option<u32>,
    context: &Context,
) -> Result<Advice, Error> {
    let base = Base::new(with_knobs, settings, gpus, context)?;
    let space = base.space(&[])?;
    let mut variants = Variants::of(&space, context.sizes(&space), context)?;
    let mut depth = Depth::Short;
    loop {
        let mut trying = Trying::begin(&base, &mut variants, depth, context)?;
        try_each_alone(&mut trying)?;
        if !trying.advice()?.needs_a_remedy()
            || find_the_best(&mut trying, !context.options.verdict_only)?
        {
            return trying.advice();
        }
        let note = "its peak comes after its first steps, so each remedy is now rehearsed";
        context.observer.note(note);
        depth = Depth::ToTheEnd;
    }
}

fn command_of(space: &mut Space) -> Option<&mut Command> {
    match &mut space.subject {
        Subject::Command(command) => Some(command),
        Subject::Workload(_) => None,
    }
}

fn try_each_alone(trying: &mut Trying) -> Result<(), Error> {
    for remedy in remedies::ALL {
        let parts = match remedy {
            Remedy::Accumulation => trying.parts_to_fit(),
            _ => 1,
        };
        let choice = Choice::new([remedy], parts);
        match trying.why_slack_is_not_the_trouble() {
            Some(why) if remedy == Remedy::ExpandableSegments => trying.pass_over(choice, why),
            _ => trying.attempt(choice)?,
        }
    }
    Ok(())
}

/// False if a rehearsal shows that short trials mislead.
fn find_the_best(trying: &mut Trying, combines: bool) -> Result<bool, Error> {
    loop {
        if combines {
            combine(trying, false)?;
        }
        if combines && trying.plan(false).is_some_and(|plan| plan.has_a_fit()) {
            combine(trying, true)?;
        }
        match trying.rehearse_the_recommended()? {
            trying::Rehearsed::Passed => return Ok(true),
            trying::Rehearsed::PeakedLater => return Ok(false),
            trying::Rehearsed::Failed => {}
        }
    }
}

fn combine(trying: &mut Trying, keeps_results: bool) -> Result<(), Error> {
    type Next = fn(&Plan) -> Option<Choice>;
    let stages: [(Next, usize); 5] = [
        (|plan| plan.fastest(), AIMS),
        (|plan| plan.utmost().filter(|_| !plan.has_a_fit()), 2),
        (|plan| plan.fastest(), AIMS),
        (|plan| plan.simpler(), 1),
        (|plan| plan.with_less_slack(), 1),
    ];
    for (next, most) in stages {
        for _ in 0..most {
            match trying.plan(keeps_results).and_then(|plan| next(&plan)) {
                Some(choice) => trying.attempt(choice)?,
                None => break,
            }
        }
    }
    Ok(())
}
