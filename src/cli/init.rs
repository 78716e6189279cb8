//! `autotune init`: prints a space to start from.

use super::{Error, Exit, drafting, output};
use crate::draft::{CommandLine, Draft, Question};
use crate::exec::Interrupt;
use crate::workload::Catalog;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  autotune init paws > space.toml
  autotune init -- python train.py --batch-size 64 --amp > space.toml")]
pub struct Args {
    /// A built-in workload, or the command line that starts your training
    #[arg(value_name = "WORKLOAD | COMMAND", trailing_var_arg = true)]
    words: Vec<String>,
}

pub fn run(args: Args, catalog: &Catalog) -> Result<Exit, Error> {
    let words = drafting::split(&args.words)?;
    let workload = words.first().and_then(|name| {
        let usual_spelling = name.to_lowercase().replace('_', "-");
        catalog.get(name).or(catalog.get(&usual_spelling))
    });
    let space = match (words.as_slice(), workload) {
        ([_], Some(entry)) => entry.example_space.clone(),
        ([name, extra, ..], Some(_)) => {
            return Err(
                Error::bad_input(format!("`{name}` takes no `{extra}`")).hint(format!(
                    "run `autotune init {name}`, and edit what it prints"
                )),
            );
        }
        ([], _) => return Err(unknown("name a workload, or give a command line", catalog)),
        ([name], _) if !name.contains(['/', '.']) => {
            return Err(unknown(&format!("no workload is named `{name}`"), catalog));
        }
        _ => from_command(&drafting::command_line(&args.words)?)?,
    };
    output::print(&space)?;
    Ok(Exit::Done)
}

fn unknown(message: &str, catalog: &Catalog) -> Error {
    let names: Vec<_> = catalog.schemas().iter().map(|schema| schema.name).collect();
    Error::bad_input(message).hint(format!(
        "choose from {}; for your own script, run `autotune init -- python train.py --batch-size 64`",
        names.join(", ")
    ))
}

fn from_command(line: &CommandLine) -> Result<String, Error> {
    let question = Question::about(line);
    let interrupt = Interrupt::on_signals(Exit::Interrupted as i32).map_err(Error::failed)?;
    let mut draft = Draft::new(line, &drafting::settings(question, &interrupt)?);
    if !draft.has_batch() {
        let way = drafting::how_to_mark_the_batch();
        draft.notes.push(format!("{}; {way}", drafting::NO_BATCH));
    }
    draft.notes.iter().for_each(output::warn);
    draft.gpu_mem = vec!["11G".into()];
    Ok(draft.to_share())
}
