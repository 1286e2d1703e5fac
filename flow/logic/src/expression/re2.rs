//! Gives a pattern the meaning that it has in RE2, which is CEL's.
//!
//! The `regex` crate has nearly the same syntax, but its `\d`, `\w`, `\s` and `\b` cover Unicode, and
//! its `\<` and `\>` are the ends of words. Its nested and combined classes and its `\b{…}` stay,
//! since stored flows may use them.

use regex_syntax::ast::parse::ParserBuilder;
use regex_syntax::ast::{
    self, AssertionKind, Ast, ClassPerl, ClassPerlKind, ClassSetItem, Literal, LiteralKind, Span,
    Visitor,
};

/// How deep a pattern may be nested.
const NESTING_MAX: u32 = 250;
/// A translation may put a class and its members in the place of one escape.
pub(super) const TRANSLATED_NESTING_MAX: u32 = NESTING_MAX + 2;

/// The same pattern for the `regex` crate, with its option for octal escapes. An error is the cause.
pub(super) fn translate(pattern: &str) -> Result<String, String> {
    let tree = ParserBuilder::new().octal(true).nest_limit(NESTING_MAX).build().parse(pattern);
    let tree = tree.map_err(|error| error.kind().to_string())?;
    ast::visit(&tree, Translation { pattern, copied_bytes: 0, result: String::new() })
}

/// It replaces parts of the pattern's text. A printed tree can mean something else: `\0401` would
/// lose its zero, and `(?x)[a& &b]` its space.
struct Translation<'a> {
    pattern: &'a str,
    copied_bytes: usize,
    result: String,
}

impl Translation<'_> {
    fn replace(&mut self, span: Span, new: &str) {
        self.result.extend([&self.pattern[self.copied_bytes..span.start.offset], new]);
        self.copied_bytes = span.end.offset;
    }

    fn replace_class(&mut self, class: &ClassPerl) {
        let members = match class.kind {
            ClassPerlKind::Digit => "0-9",
            ClassPerlKind::Space => r"\t\n\f\r\x20",
            ClassPerlKind::Word => "0-9A-Za-z_",
        };
        self.replace(class.span, &format!("[{}{members}]", if class.negated { "^" } else { "" }));
    }
}

impl Visitor for Translation<'_> {
    type Output = String;
    type Err = String;

    fn finish(self) -> Result<String, String> {
        Ok(self.result + &self.pattern[self.copied_bytes..])
    }

    fn visit_pre(&mut self, tree: &Ast) -> Result<(), String> {
        let span = *tree.span();
        match tree {
            Ast::ClassPerl(class) => self.replace_class(class),
            Ast::Assertion(assertion) => match assertion.kind {
                AssertionKind::StartLine
                | AssertionKind::EndLine
                | AssertionKind::StartText
                | AssertionKind::EndText => {}
                AssertionKind::WordBoundaryStartAngle => self.replace(span, "<"),
                AssertionKind::WordBoundaryEndAngle => self.replace(span, ">"),
                _ => {
                    let boundary = &self.pattern[span.start.offset..span.end.offset];
                    self.replace(span, &format!("(?-u:{boundary})"));
                }
            },
            Ast::Literal(literal) if is_backreference(literal) => {
                return Err("backreferences are not supported".into());
            }
            _ => {}
        }
        Ok(())
    }

    fn visit_class_set_item_pre(&mut self, item: &ClassSetItem) -> Result<(), String> {
        if let ClassSetItem::Perl(class) = item {
            self.replace_class(class);
        }
        Ok(())
    }
}

/// Such as `\1`. RE2 takes only `\0` and longer numbers for octal.
fn is_backreference(literal: &Literal) -> bool {
    let length = literal.span.end.offset - literal.span.start.offset;
    literal.kind == LiteralKind::Octal && length == 2 && literal.c != '\0'
}
