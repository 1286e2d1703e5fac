//! The definitions of format 1, turned into today's as they are read.

use tailrace_flow_logic::parse_duration;
use tailrace_wire::Malformed;
use toml_edit::{DocumentMut, TableLike, value};

use super::Files;

/// Writes the defaults that its state depends on into a definition.
pub(super) fn definition(files: &mut Files) -> Result<(), Malformed> {
    files.has_typed_keys = true;
    let mut file: DocumentMut =
        files.text.parse().map_err(|_| Malformed("a flow's definition that is not TOML"))?;
    let unchanged = file.to_string();
    let mut operators = Vec::from_iter(
        file.iter_mut()
            .filter_map(|(_, all)| all.as_table_like_mut())
            .flat_map(|all| all.iter_mut().filter_map(|(_, own)| own.as_table_like_mut())),
    );
    // A flow that only passes changes to streams gives the same either way.
    let has_state = operators.iter().any(|operator| {
        is_kind(*operator, "aggregate")
            || is_kind(*operator, "join")
            || is_kind(*operator, "wasm")
            || is_kind(*operator, "sink") && setting(*operator, "table").is_some()
    });
    for operator in &mut operators {
        if has_state && is_kind(*operator, "source") && setting(*operator, "table").is_some() {
            operator.insert("as", value("changes"));
            operator.fmt();
        }
        ["window", "slide"].into_iter().for_each(|name| fix_length(*operator, name));
    }
    if file.to_string() != unchanged {
        files.text = file.to_string();
    }
    Ok(())
}

/// Its name as the file spells it, and its text.
fn setting<'a>(operator: &'a dyn TableLike, name: &str) -> Option<(&'a str, &'a str)> {
    let (own, text) = operator.iter().find(|(own, _)| tailrace_flow_plan::is_word(own, name))?;
    Some((own, text.as_str()?))
}

fn is_kind(operator: &dyn TableLike, kind: &str) -> bool {
    setting(operator, "kind").is_some_and(|(_, own)| tailrace_flow_plan::is_word(own, kind))
}

/// Weeks, months and years had fixed lengths, and began at their multiples since 1970.
fn fix_length(operator: &mut dyn TableLike, name: &str) {
    let Some((name, text)) = setting(operator, name) else { return };
    let (name, text) = (name.to_owned(), text.to_lowercase());
    let mut units = text.split(|letter: char| !letter.is_alphabetic());
    let is_calendar = units.any(|unit| unit.starts_with(['w', 'y']) || unit.starts_with("mo"));
    if let Some(length) = parse_duration(&text).filter(|_| is_calendar) {
        let fixed = format!("{}s {}ms", length.as_secs(), length.subsec_millis());
        operator.insert(&name, value(fixed.trim_end_matches(" 0ms")));
    }
}
