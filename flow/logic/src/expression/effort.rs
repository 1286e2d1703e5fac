//! What a search costs: the bytes that it reads, times the size of its pattern.
//!
//! A search may read to the end of the text before it settles on an early match, so finding all matches can
//! take quadratic time. The `regex` crate does not tell how far it has read. An automaton for the same
//! pattern does, and it reads as far on every node.

use regex_automata::Input;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::util::syntax;
use regex_syntax::hir::{Hir, HirKind};

use super::re2;
use crate::{Fault, Scope};

/// To measure a search of so little would cost more than the search. So it pays for the worst case, while
/// its record has spent next to nothing.
const SHORT_BYTES: usize = 512;
const SPENT_LITTLE: u64 = 1 << 18;
/// A byte costs once more for each so many characters and classes that may be in play.
const PARTS_PER_WEIGHT: usize = 8;

#[derive(Clone)]
pub(super) struct Effort {
    weight: usize,
    /// Without one, each search counts as reading all that is left.
    automaton: Option<Box<DFA>>,
}

/// The searches of one text.
pub(super) struct Meter<'a> {
    effort: &'a Effort,
    text: &'a str,
    cache: Option<Cache>,
}

fn parts(hir: &Hir) -> usize {
    match hir.kind() {
        HirKind::Empty | HirKind::Look(_) => 0,
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Class(_) => 1,
        HirKind::Repetition(repetition) => parts(&repetition.sub)
            .saturating_mul(repetition.max.unwrap_or(repetition.min).max(1) as usize),
        HirKind::Capture(capture) => 1 + parts(&capture.sub),
        // Words share one tree, so only one of them is in play from each start.
        HirKind::Alternation(all)
            if all.iter().all(|hir| matches!(hir.kind(), HirKind::Literal(_))) =>
        {
            all.iter().map(parts).max().unwrap_or(0)
        }
        HirKind::Concat(all) | HirKind::Alternation(all) => {
            all.iter().map(parts).fold(0, usize::saturating_add)
        }
    }
}

impl Effort {
    /// `pattern` is one that the `regex` crate has compiled. `repeats` is whether one call makes
    /// many searches.
    pub fn of(pattern: &str, repeats: bool) -> Self {
        let syntax = syntax::Config::new().octal(true).nest_limit(re2::TRANSLATED_NESTING_MAX);
        let parts = syntax::parse_with(pattern, &syntax).map_or(0, |hir| parts(&hir));
        let config = DFA::config().unicode_word_boundary(true).skip_cache_capacity_check(true);
        let build = || DFA::builder().syntax(syntax).configure(config).build(pattern).ok();
        Self {
            weight: 1 + parts / PARTS_PER_WEIGHT,
            automaton: repeats.then(build).flatten().map(Box::new),
        }
    }

    /// Pays for one pass forward and one back.
    pub fn begin<'a>(&'a self, text: &'a str, scope: &Scope) -> Result<Meter<'a>, Fault> {
        scope.spend_bytes(text.len().saturating_mul(1 + self.weight))?;
        Ok(Meter { effort: self, text, cache: None })
    }
}

impl Meter<'_> {
    /// Pays for what the search from `start` has read past the `end` of its match, where the next begins.
    pub fn pay(&mut self, start: usize, end: usize, scope: &Scope) -> Result<(), Fault> {
        let is_small = self.text.len() <= SHORT_BYTES && scope.spent() < SPENT_LITTLE;
        let reach = if is_small { None } else { self.reach(start) };
        let beyond = reach.unwrap_or(self.text.len()).saturating_sub(end);
        scope.spend_bytes(beyond.saturating_mul(2 * self.effort.weight))
    }

    /// Where no better match can follow, if that is before the end.
    fn reach(&mut self, start: usize) -> Option<usize> {
        let automaton = self.effort.automaton.as_ref()?;
        let cache = self.cache.get_or_insert_with(|| automaton.create_cache());
        let mut state =
            automaton.start_state_forward(cache, &Input::new(self.text).range(start..)).ok()?;
        for (at, &byte) in self.text.as_bytes().iter().enumerate().skip(start) {
            state =
                automaton.next_state(cache, state, byte).ok().filter(|state| !state.is_quit())?;
            if state.is_dead() {
                return Some(at);
            }
        }
        None
    }
}
