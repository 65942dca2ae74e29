//! Rewrites the engine's messages, which name the attributes of a transfer, for the flags of `copy`.

use serde_json::Value;

use crate::cli::follow::FinishedRun;

/// Applied in this order, so a phrase precedes the attribute that it contains.
const REPLACEMENTS: [(&str, &str); 15] = [
    (", or give one of them an override", ""),
    ("Add destinationFilters that select this transfer's rows, or read", "Read"),
    ("the transfer's allowRounding, or round it in a script", "--allow-rounding"),
    ("Set delete", "Set --delete"),
    ("destinationFilters:", "--delete:"),
    ("sourceTables.include", "--table"),
    ("sourceTables.exclude", "--exclude"),
    ("sourceTables", "--table"),
    ("destinationTable", "--to"),
    ("tableLinks", "--key"),
    ("disableDestLookup", "--append"),
    ("allowEmptySource", "--allow-empty-source"),
    ("allowRounding", "--allow-rounding"),
    ("maxDeletePercent", "--max-delete-percent"),
    ("continueOnError", "--continue-on-error"),
];
/// `copy` has no equivalent of these, so a sentence of advice that names one is omitted.
const UNAVAILABLE_NAMES: [&str; 6] =
    ["acceptSchemaChanges", "schemaChanges", "excludeFields", "fieldMappings", "onInsertOnly", "dataErrors"];
const OPTION_HINT: &str = "Pass an option as --source-option NAME=VALUE or --destination-option NAME=VALUE.";

pub(super) fn translate_message(message: &str) -> String {
    // The path of a problem, such as `tableLinks[0].source:`.
    let is_key_path = |word: &str| word.starts_with("sourceTables.overrides[") || word.starts_with("tableLinks[");
    let words: Vec<_> = message.split(' ').map(|word| if is_key_path(word) { "--key:" } else { word }).collect();
    let mut message = words.join(" ");
    for (text, replacement) in REPLACEMENTS {
        message = message.replace(text, replacement);
    }
    let mut sentences = message.split_inclusive(". ");
    let mut translated = sentences.next().unwrap_or_default().to_owned();
    translated.extend(sentences.filter(|sentence| !UNAVAILABLE_NAMES.iter().any(|name| sentence.contains(name))));
    let translated = translated.trim_end();
    if translated.contains("the option ") { format!("{translated} {OPTION_HINT}") } else { translated.into() }
}

/// Translates the warnings and the data errors of `run`.
pub(super) fn translate_report(run: &mut FinishedRun) {
    let warnings = run.state.get_mut("warnings").and_then(Value::as_array_mut).into_iter().flatten();
    let errors = run.details.pointer_mut("/dataErrors/nodes").and_then(Value::as_array_mut).into_iter().flatten();
    for message in warnings.chain(errors.filter_map(|error| error.get_mut("message"))) {
        if let Value::String(text) = message {
            *text = translate_message(text);
        }
    }
}
