//! Tokens and passwords in a command. A space holds them apart from its text, which has
//! `{env:NAME}` in their place, so whatever is written from that text can be shared.

use std::ops::Range;
use std::sync::LazyLock;
use std::{env, fmt};

use regex::{Captures, Regex};

/// Unicode's word characters would take longer to compile than a dry trial takes to run.
fn pattern(text: &str) -> Regex {
    let ascii = text
        .replace(r"\w", "[[:word:]]")
        .replace(r"\b", r"(?-u:\b)");
    Regex::new(&ascii).expect("a valid pattern")
}

/// `${env:NAME}` is Hydra's.
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(\$?)\{env:([A-Za-z_]\w*)\}"));
/// A name in any text, up to where its value starts.
static NAMED: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(--[\w.-]+)[ =]["']?|([\w.-]+)["']? ?[=:] *["']?"#));
/// What is a secret under any name.
static SHAPED: LazyLock<Regex> = LazyLock::new(|| {
    let in_address = r#"://(?:[^/:@\s]*:(?<password>[^/\s"']+)|(?<user_token>[\w-]{16,}))@"#;
    let header = r"(?i:bearer|authorization: *(?:basic|token)) (?<token>[\w.+/=~-]{8,})";
    let issued = r"\b(?<key>hf_[A-Za-z0-9]{30,}|sk-[\w-]{32,}|gh[pousr]_\w{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}|xox[abp]-[\w-]{20,}|(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{35}|wandb_v1_\w{30,})";
    let hook = r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/(?<hook>[\w/-]+)";
    pattern(&[in_address, header, issued, hook].join("|"))
});
/// These end a name, in lower case and with `_` between its words. Any value of one is a secret.
static SURE_NAME: LazyLock<Regex> = LazyLock::new(|| {
    let keys = "api|access|secret|private|account|auth|license|subscription|wandb|comet|kaggle|\
                hf|openai|neptune";
    pattern(&format!(
        "(password|passwd|passphrase|_pwd|secret|({keys})_?key(_id)?)$"
    ))
});
/// These name other things too, so the value must be a word of some length.
static LIKELY_NAME: LazyLock<Regex> =
    LazyLock::new(|| pattern("(token|(^|_)(pass|sig|signature))$"));
static WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\w[\w.+/=:~%!#@*^-]{5,}$"));
/// For these it must look random.
static POSSIBLE_NAME: LazyLock<Regex> = LazyLock::new(|| pattern("(key|auth|credentials?)$"));
static RANDOM: LazyLock<Regex> = LazyLock::new(|| pattern("^[^/.]*[A-Za-z0-9]{16}"));
/// In this field, most tokens are a tokenizer's.
static VOCABULARY: LazyLock<Regex> = LazyLock::new(|| {
    let kinds = "pad|eos|bos|eot|unk|sep|cls|mask|blank|class|start|end|stop|special|image|\
                 placeholder|initializer|instance|modifier|trigger|new|next|first|last";
    let passes = "forward|backward|single|two|multi|first|second";
    pattern(&format!("(^|_)({kinds})_?token$|({passes})_pass$"))
});

/// A shorter secret would be found in innocent text.
const SHORTEST_TO_SCRUB: usize = 6;

/// Each after the variable that stands for it.
#[derive(Clone, Default)]
pub(crate) struct Secrets(Vec<(String, String)>);

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.names()).finish()
    }
}

impl Secrets {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| name.as_str())
    }

    /// Takes them out of a command's arguments, in which a value may follow its flag.
    pub fn take_from_words<'a>(&mut self, words: impl IntoIterator<Item = &'a mut String>) {
        let mut flag = String::new();
        for word in words {
            let is_name = word.starts_with('-') && !word.contains(['=', ' ']);
            let next_flag = if is_name { word.clone() } else { String::new() };
            self.take_from(if is_name { "" } else { &flag }, word);
            flag = next_flag;
        }
    }

    /// Takes them out of `text`, which is the value of `name`.
    pub fn take_from(&mut self, name: &str, text: &mut String) {
        let mut found = find(name, text);
        for reference in REFERENCE.find_iter(text) {
            found.retain(|(place, _)| {
                place.end <= reference.start() || place.start >= reference.end()
            });
        }
        found.sort_by_key(|(place, _)| (place.start, usize::MAX - place.end));
        let (mut shown, mut done) = (String::new(), 0);
        for (place, name) in found {
            if place.start >= done {
                let name = self.keep(&name, &text[place.clone()]);
                shown.extend([&text[done..place.start], "{env:", &name, "}"]);
                done = place.end;
            }
        }
        *text = shown + &text[done..];
    }

    fn keep(&mut self, name: &str, value: &str) -> String {
        let name = words_of(name).to_uppercase();
        let name = name.trim_start_matches(|c: char| c == '_' || c.is_ascii_digit());
        let numbered = (2..).map(|number| format!("{name}_{number}"));
        let mut names = [name.to_owned()].into_iter().chain(numbered);
        let is_free = |name: &String| self.0.iter().all(|it| it.0 != *name || it.1 == value);
        let name = names.find(is_free).expect("there is no end to them");
        if self.names().all(|known| known != name) {
            self.0.push((name.clone(), value.into()));
        }
        name
    }

    /// What was taken out under this name, or else the variable's value.
    pub fn value(&self, name: &str) -> Option<String> {
        let known = self.0.iter().find(|(known, _)| known == name);
        (known.map(|(_, value)| value.clone())).or_else(|| env::var(name).ok())
    }

    /// `text` as a trial gets it. Fails with the name of a variable that is not set.
    pub fn restore(&self, text: &str) -> Result<String, String> {
        let part = |part| match part {
            Part::Text(text) => Ok(text.to_owned()),
            Part::Variable(name) => self.value(name).ok_or_else(|| name.to_owned()),
        };
        parts(text).into_iter().map(part).collect()
    }

    pub fn values(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(_, value)| value.as_str())
    }

    /// These and the environment's, which a script may print.
    pub fn to_scrub(&self) -> Vec<String> {
        let mut all = self.clone();
        for (name, value) in env::vars_os() {
            all.take_from(&name.to_string_lossy(), &mut value.to_string_lossy().into());
        }
        let values = all.0.into_iter().map(|(_, value)| value);
        values.filter(|it| it.len() >= SHORTEST_TO_SCRUB).collect()
    }
}

pub(crate) enum Part<'a> {
    Text(&'a str),
    Variable(&'a str),
}

/// Splits `text` at each `{env:NAME}`.
pub(crate) fn parts(text: &str) -> Vec<Part<'_>> {
    let (mut parts, mut done) = (Vec::new(), 0);
    for found in REFERENCE.captures_iter(text).filter(|it| it[1].is_empty()) {
        let (whole, [_, name]) = (found.get_match(), found.extract().1);
        parts.extend([Part::Text(&text[done..whole.start()]), Part::Variable(name)]);
        done = whole.end();
    }
    parts.push(Part::Text(&text[done..]));
    parts
}

/// Where the secrets in `text` are, with a name for each.
fn find(name: &str, text: &str) -> Vec<(Range<usize>, String)> {
    if is_secret(name, text) {
        return vec![(0..text.len(), name.into())];
    }
    let named = |found: Captures| {
        let (name, start) = (found.get(1).or(found.get(2))?, found.get_match().end());
        let quote = text[..start]
            .chars()
            .last()
            .filter(|it| "\"'".contains(*it));
        let ends = |c: char| quote.map_or(c.is_whitespace() || "&;,}\"'".contains(c), |it| c == it);
        let end = text[start..]
            .find(ends)
            .map_or(text.len(), |length| start + length);
        Some((start..end, name.as_str().to_owned()))
    };
    let named = Vec::from_iter(NAMED.captures_iter(text).filter_map(named));
    let shaped = SHAPED.captures_iter(text).filter_map(|found| {
        let kinds = ["password", "user_token", "token", "key", "hook"].into_iter();
        let (kind, value) = kinds.filter_map(|it| Some((it, found.name(it)?))).next()?;
        let around = named.iter().find(|(place, _)| {
            place.start <= found.get_match().start() && place.end >= value.end()
        });
        let owner = around.map_or(name, |(_, name)| name);
        is_literal(value.as_str()).then(|| (value.range(), format!("{owner}_{kind}")))
    });
    let is_one = |(place, name): &&(Range<usize>, String)| is_secret(name, &text[place.clone()]);
    named.iter().filter(is_one).cloned().chain(shaped).collect()
}

fn is_secret(name: &str, value: &str) -> bool {
    let name = words_of(name);
    let is_switch = ["true", "false", "none", "null"].contains(&value.to_lowercase().as_str());
    let is_a_word = WORD.is_match(value) && value.parse::<f64>().is_err();
    let is_random = RANDOM.is_match(value) && value.contains(|c: char| c.is_ascii_digit());
    let is_named = SURE_NAME.is_match(&name)
        || LIKELY_NAME.is_match(&name) && !VOCABULARY.is_match(&name) && is_a_word
        || POSSIBLE_NAME.is_match(&name) && is_a_word && is_random;
    is_named && !is_switch && is_literal(value)
}

/// Not a placeholder, nor a shell's variable, nor the next flag.
fn is_literal(value: &str) -> bool {
    !value.is_empty() && !value.starts_with(['{', '$', '-'])
}

fn words_of(name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric());
    Vec::from_iter(words.filter(|it| !it.is_empty()))
        .join("_")
        .to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hidden(line: &str) -> String {
        let (typed, mut secrets) = (shlex::split(line).unwrap(), Secrets::default());
        let mut words = typed.clone();
        secrets.take_from_words(&mut words);
        let restored = words.iter().map(|word| secrets.restore(word).unwrap());
        assert_eq!(Vec::from_iter(restored), typed);
        let mut again = words.clone();
        Secrets::default().take_from_words(&mut again);
        assert_eq!(again, words);
        words.join(" ")
    }

    #[test]
    fn secrets_are_found_by_their_name_or_their_shape() {
        let key = format!("hf_{}", "a".repeat(34));
        for (typed, shown) in [
            ("--hub_token abc123", "--hub_token {env:HUB_TOKEN}"),
            ("--hub-token=abc123 x", "--hub-token={env:HUB_TOKEN} x"),
            (
                "+wandb.api_key=abc123",
                "+wandb.api_key={env:WANDB_API_KEY}",
            ),
            ("--password 'a b!'", "--password {env:PASSWORD}"),
            (
                "--db pg://me:p@ss@host/x",
                "--db pg://me:{env:DB_PASSWORD}@host/x",
            ),
            (
                "--db=redis://:pw@host",
                "--db=redis://:{env:DB_PASSWORD}@host",
            ),
            (
                "'http://h/a?sig=abc123&b=1'",
                "http://h/a?sig={env:SIG}&b=1",
            ),
            (
                "-c 'run --token abc123 -b 1'",
                "-c run --token {env:TOKEN} -b 1",
            ),
            (r#"'{"apiKey": "abc123"}'"#, r#"{"apiKey": "{env:APIKEY}"}"#),
            (
                "-H 'Authorization: Bearer abcd1234'",
                "-H Authorization: Bearer {env:H_TOKEN}",
            ),
            (&key, "{env:KEY}"),
            (
                "https://0123456789abcdef@h/a",
                "https://{env:USER_TOKEN}@h/a",
            ),
            ("--secret_key 'a!#b'", "--secret_key {env:SECRET_KEY}"),
            ("--cfg '{token: abc123}'", "--cfg {token: {env:TOKEN}}"),
            ("--key 0123456789abcdef", "--key {env:KEY}"),
            (
                "--token abc123 --token def456",
                "--token {env:TOKEN} --token {env:TOKEN_2}",
            ),
        ] {
            assert_eq!(hidden(typed), shown);
        }
    }

    #[test]
    fn this_fields_own_words_are_no_secrets() {
        let line = "--pad_token <|endoftext|> --mask_token learnable --max_token 100000 \
                    --n_token 267735 --num_pass 1 --sig 0.00001 --model_key resnet50_imagenet1k_v2 \
                    --max-tokens 409600 --text_key caption_long --use_auth_token true \
                    --token {token} --token $HF_TOKEN --token --push --tokenizer gpt2-large \
                    --token-file /keys/hub --forward_pass fused git@host:a/b http://host:80/a@b";
        assert_eq!(hidden(line), line);
    }
}
