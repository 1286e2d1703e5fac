//! Gives a pattern the meaning that it has in RE2, which is CEL's.
//!
//! The `regex` crate has nearly the same syntax, but its `\d`, `\w`, `\s` and `\b` cover Unicode, its
//! `\<` and `\>` are the ends of words, and its classes can be nested and combined.

use regex_syntax::ast::parse::ParserBuilder;
use regex_syntax::ast::{
    AssertionKind, Ast, ClassBracketed, ClassPerl, ClassPerlKind, ClassSet, ClassSetItem, Literal,
    LiteralKind,
};

/// The same pattern for the `regex` crate, with its option for octal escapes. An error is the cause.
pub(super) fn translate(pattern: &str) -> Result<String, String> {
    let mut tree = parse(pattern)?;
    rewrite(&mut tree)?;
    Ok(tree.to_string())
}

fn parse(pattern: &str) -> Result<Ast, String> {
    ParserBuilder::new()
        .octal(true)
        .build()
        .parse(pattern)
        .map_err(|error| error.kind().to_string())
}

fn rewrite(tree: &mut Ast) -> Result<(), String> {
    match tree {
        Ast::ClassPerl(class) => *tree = Ast::class_bracketed(ascii(class)?),
        Ast::ClassBracketed(class) => match &mut class.kind {
            ClassSet::Item(item) => rewrite_item(item)?,
            ClassSet::BinaryOp(_) => {
                return Err("RE2 has no &&, -- or ~~ in a class. Escape these characters".into());
            }
        },
        Ast::Assertion(assertion) => {
            *tree = parse(match assertion.kind {
                AssertionKind::StartLine
                | AssertionKind::EndLine
                | AssertionKind::StartText
                | AssertionKind::EndText => return Ok(()),
                AssertionKind::WordBoundary => r"(?-u:\b)",
                AssertionKind::NotWordBoundary => r"(?-u:\B)",
                AssertionKind::WordBoundaryStartAngle => "<",
                AssertionKind::WordBoundaryEndAngle => ">",
                _ => return Err(r"RE2 has no \b{…}. Write \b".into()),
            })?;
        }
        Ast::Literal(literal) if is_backreference(literal) => {
            return Err("backreferences are not supported".into());
        }
        Ast::Repetition(repetition) => rewrite(&mut repetition.ast)?,
        Ast::Group(group) => rewrite(&mut group.ast)?,
        Ast::Alternation(choices) => choices.asts.iter_mut().try_for_each(rewrite)?,
        Ast::Concat(parts) => parts.asts.iter_mut().try_for_each(rewrite)?,
        Ast::Empty(_) | Ast::Flags(_) | Ast::Literal(_) | Ast::Dot(_) | Ast::ClassUnicode(_) => {}
    }
    Ok(())
}

fn rewrite_item(item: &mut ClassSetItem) -> Result<(), String> {
    match item {
        ClassSetItem::Perl(class) => *item = ClassSetItem::Bracketed(ascii(class)?.into()),
        ClassSetItem::Union(union) => union.items.iter_mut().try_for_each(rewrite_item)?,
        ClassSetItem::Bracketed(_) => {
            return Err(r"RE2 has no class inside a class. Write \[ for a bracket".into());
        }
        _ => {}
    }
    Ok(())
}

/// Such as `\1`. RE2 takes only `\0` and longer numbers for octal.
fn is_backreference(literal: &Literal) -> bool {
    let length = literal.span.end.offset - literal.span.start.offset;
    literal.kind == LiteralKind::Octal && length == 2 && literal.c != '\0'
}

fn ascii(class: &ClassPerl) -> Result<ClassBracketed, String> {
    let members = parse(match class.kind {
        ClassPerlKind::Digit => "[0-9]",
        ClassPerlKind::Space => r"[\t\n\f\r\x20]",
        ClassPerlKind::Word => "[0-9A-Za-z_]",
    })?;
    let Ast::ClassBracketed(members) = &members else { unreachable!("each is in brackets") };
    Ok(ClassBracketed { negated: class.negated, ..(**members).clone() })
}
