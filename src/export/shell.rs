//! Command lines, quoted for a POSIX shell.

use std::path::{Path, PathBuf};

use super::error::Error;
use super::results::{Answer, Results};
use crate::space::{
    Command, Config, FileTemplate, Invocation, Part, Space, SpaceError, Spot, Subject, Value, parts,
};
use crate::store::relative_path;

/// Leaves `--lr=0.1` and `0,1` bare, so that plain values also survive `$(autotune export ...)`.
fn quote(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-+.,:/@=".contains(c);
    match word.chars().all(is_plain) && !word.is_empty() && !word.starts_with('=') {
        true => word.into(),
        false => quote_strictly(word),
    }
}

fn quote_strictly(word: &str) -> String {
    let quoted = shlex::Quoter::new().allow_nul(true).quote(word);
    quoted.expect("only NUL is ever refused").into()
}

/// One size is a bare line. Several each follow their comments.
pub(super) fn args(results: &Results) -> Result<String, Error> {
    if let [answer] = &results.answers[..] {
        return line(answer);
    }
    let block = |answer| Ok(results.preamble(answer) + &line(answer)?);
    Ok(results
        .fitting()
        .map(block)
        .collect::<Result<Vec<_>, Error>>()?
        .join("\n"))
}

fn line(answer: &Answer) -> Result<String, Error> {
    let steps = match &answer.space()?.subject {
        Subject::Command(_) => command_steps(answer)?,
        Subject::Workload(_) => vec![flags(answer)],
    };
    Ok(steps.join(" && ") + "\n")
}

/// As `argparse` reads them, with `BooleanOptionalAction` for the booleans.
fn flags(answer: &Answer) -> String {
    let flag = |(name, value): (&String, &Value)| {
        let (name, text) = (name.replace('_', "-"), value.to_string());
        match value {
            Value::Bool(true) => vec![format!("--{name}")],
            Value::Bool(false) => vec![format!("--no-{name}")],
            _ if text.starts_with('-') => vec![format!("--{name}={text}")],
            _ => vec![format!("--{name}"), text],
        }
    };
    answer
        .knobs()
        .flat_map(flag)
        .map(|word| quote(&word))
        .collect::<Vec<_>>()
        .join(" ")
}

/// Goes to the command's folder from the current one, and runs it there.
pub(super) fn script(answer: &Answer, command: &Command) -> Result<String, Error> {
    let way = relative_path(Path::new("."), &command.directory);
    let mut steps = command_steps(answer)?;
    if !way.is_empty() {
        // The dot keeps CDPATH, and a name that starts with a dash, out of it.
        let way = if way.starts_with("..") {
            way
        } else {
            Path::new(".").join(way)
        };
        steps.insert(0, format!("cd {}", quote_path(&way)));
    }
    Ok(steps.join(" &&\n") + "\n")
}

impl Answer {
    /// The line that runs it, if it is a command that fits.
    pub fn command(&self) -> Option<String> {
        let space = self.space.as_ref()?.as_ref().ok()?;
        let steps = matches!(space.subject, Subject::Command(_)).then(|| command_steps(self))?;
        Some(steps.ok()?.join(" && "))
    }
}

fn command_steps(answer: &Answer) -> Result<Vec<String>, Error> {
    Ok(steps_to_run(
        answer.space()?,
        answer.config(),
        &answer.gpu_mem,
    )?)
}

/// Writes the rendered config files, if the space has any, and then runs the command. `label` keeps
/// those files apart from another answer's.
pub fn steps_to_run(
    space: &Space,
    config: &Config,
    label: &str,
) -> Result<Vec<String>, SpaceError> {
    let Subject::Command(command) = &space.subject else {
        unreachable!("the space has a command");
    };
    let folder = PathBuf::from(format!("autotune-{label}"));
    let place = |file: &FileTemplate| match file.own_path(command) {
        Some(path) => beside(path, label),
        None => file.copy_in(&folder),
    };
    let invocation = space.invocation_placing(config, place)?;
    let invocation = invocation.expect("the space has a command");
    let (mut steps, mut secrets) = (Vec::new(), command.secrets.clone());
    if command
        .templates
        .iter()
        .any(|it| it.own_path(command).is_none())
    {
        steps.push(format!("mkdir -p {}", quote_path(&folder)));
    }
    for (file, (copy, contents)) in command.templates.iter().zip(&invocation.files) {
        let copy = quote_path(copy);
        let write = |text: &str| format!("printf %s {} > {copy}", quote_with_secrets(text));
        let mut contents = contents.clone();
        secrets.take_from("", &mut contents);
        let Some(own) = file.own_path(command) else {
            steps.push(write(&contents));
            continue;
        };
        // The copy keeps the file's mode, and an edit shows nothing else that the file holds.
        steps.push(format!("cp -f -- {} {copy}", quote_path(own)));
        let edits = file.edits(config).into_iter().rev();
        let script = String::from_iter(edits.map(|(spot, new)| substitution(spot, &new)));
        let bytes = std::fs::read(command.directory.join(own)).unwrap_or_default();
        if bytes.contains(&0) {
            // It is UTF-16, which `sed` cannot edit.
            steps.push(write(&contents));
        } else if !script.is_empty() {
            steps.push(format!("sed -i{script} -- {copy}"));
        }
    }
    steps.push(command_line(&invocation));
    Ok(steps)
}

/// `run.autotune-t4.json` for `run.json`, so that the script finds what lies beside it.
fn beside(path: &Path, label: &str) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(format!(".autotune-{label}"));
    name.extend(
        path.extension()
            .into_iter()
            .flat_map(|it| [".".as_ref(), it]),
    );
    path.with_file_name(name)
}

/// As an option of `sed`.
fn substitution(spot: &Spot, new: &str) -> String {
    let escaped = |text: &str, special: &str| {
        let escape = |c| special.contains(c).then_some('\\').into_iter().chain([c]);
        String::from_iter([&spot.lead, text].concat().chars().flat_map(escape))
    };
    let (old, new) = (escaped(&spot.value, r"\/.*[^$"), escaped(new, "\\/&\n"));
    let which = Some(spot.occurrence).filter(|&it| it > 1);
    let which = which.map_or(String::new(), |it| it.to_string());
    format!(
        " -e {}",
        quote_with_secrets(&format!("{}s/{old}/{new}/{which}", spot.line))
    )
}

/// A secret comes from its variable, and the shell stops if that is not set.
fn quote_with_secrets(word: &str) -> String {
    let part = |part| match part {
        Part::Text("") if !word.is_empty() => String::new(),
        Part::Text(text) => quote(text),
        Part::Variable(name) => format!("\"${{{name}:?}}\""),
    };
    parts(word).into_iter().map(part).collect()
}

/// What a user types to run it, once its files are written.
fn command_line(invocation: &Invocation) -> String {
    let (mut argv, env) = (invocation.argv.clone(), &invocation.env);
    // Outside a trial a notebook needs a runner, and a file for its outputs.
    if let Some(position) = invocation.notebook_position() {
        let notebook = argv[position].clone();
        let output = Path::new(&notebook).with_extension("out.ipynb");
        let runner = ["papermill".into(), notebook, output.display().to_string()];
        argv.splice(..=position, runner);
    }
    let is_identifier = |name: &str| {
        !name.starts_with(|c: char| c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    let mut words = Vec::new();
    if !env.iter().all(|(name, _)| is_identifier(name)) {
        words.push("env --".into());
    }
    words.extend(
        env.iter()
            .map(|(name, value)| format!("{}={}", quote(name), quote_with_secrets(value))),
    );
    // A bare `a=b` in the program's place would be an assignment.
    words.extend(argv.first().map(|program| quote_strictly(program)));
    words.extend(argv.iter().skip(1).map(|word| quote_with_secrets(word)));
    words.join(" ")
}

fn quote_path(path: &Path) -> String {
    quote(&path.to_string_lossy())
}
