//! Which files of a crate import which.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use syn::UseTree;
use syn::visit::{self, Visit};

type Names = Vec<String>;

/// Each path that a file has outside its tests, with the name that a `use` gives it.
#[derive(Default)]
struct Paths(Vec<(Names, Option<String>)>);

impl Paths {
    fn add(&mut self, before: &[String], tree: &UseTree) {
        let with = |name: &syn::Ident| [before, &[name.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.add(&with(&path.ident), &path.tree),
            UseTree::Group(group) => group.items.iter().for_each(|tree| self.add(before, tree)),
            UseTree::Name(name) => self.0.push((with(&name.ident), Some(name.ident.to_string()))),
            UseTree::Rename(name) => {
                self.0.push((with(&name.ident), Some(name.rename.to_string())))
            }
            UseTree::Glob(_) => self.0.push((before.into(), None)),
        }
    }
}

impl Visit<'_> for Paths {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.0.push((
                path.segments.iter().map(|segment| segment.ident.to_string()).collect(),
                None,
            ));
        }
        visit::visit_path(self, path);
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if item.ident != "tests" {
            visit::visit_item_mod(self, item);
        }
    }
}

pub fn sources(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let files = paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

/// The module that defines what `path` names in `from`, if that is of this crate.
fn resolve(modules: &BTreeMap<Names, Paths>, from: &[String], path: &[String]) -> Option<Names> {
    let mut at = from.to_vec();
    for (index, name) in path.iter().enumerate() {
        let child = [&at, std::slice::from_ref(name)].concat();
        match &**name {
            "crate" => at.clear(),
            "super" => _ = at.pop(),
            "self" => {}
            _ if modules.contains_key(&child) => at = child,
            _ if index == 0 => return None,
            _ => {
                let export = modules[&at].0.iter().find(|(_, given)| given.as_ref() == Some(name));
                return match export.filter(|(origin, _)| at != from || origin != path) {
                    Some((origin, _)) => resolve(modules, &at, origin),
                    None => Some(at),
                };
            }
        }
    }
    Some(at)
}

/// The modules that are in a circle. What a module and its own children take from each other does not count.
pub fn circles(src: &Path) -> Vec<String> {
    let mut modules = BTreeMap::<Names, Paths>::new();
    for file in sources(src) {
        let relative = file.strip_prefix(src).unwrap().with_extension("");
        let mut module = Names::from_iter(relative.iter().map(|name| name.display().to_string()));
        module.pop_if(|last| ["lib", "main", "mod"].contains(&&**last));
        modules
            .entry(module)
            .or_default()
            .visit_file(&syn::parse_file(&fs::read_to_string(&file).unwrap()).unwrap());
    }
    let imports = BTreeMap::from_iter(modules.iter().map(|(module, paths)| {
        let used = paths.0.iter().filter_map(|(path, _)| resolve(&modules, module, path));
        (
            module,
            BTreeSet::from_iter(
                used.filter(|used| !used.starts_with(module) && !module.starts_with(used)),
            ),
        )
    }));
    let reaches_itself = |module: &&Names| {
        let (mut seen, mut next) = (BTreeSet::new(), vec![*module]);
        while let Some(from) = next.pop() {
            next.extend(imports[from].iter().filter(|&used| seen.insert(used)));
        }
        seen.contains(*module)
    };
    modules.keys().filter(reaches_itself).map(|module| module.join("::")).collect()
}
