//! Checks that the engine's top-level modules form no cycle, and that a type's methods are in its own module.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};
use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// What the files of one top-level module hold.
#[derive(Default)]
struct Module {
    /// The names at the crate's root that it refers to.
    uses: BTreeSet<String>,
    types: BTreeSet<String>,
    /// The types that it has an inherent `impl` for.
    impls: BTreeSet<String>,
}

pub(super) fn faults(src: &Path) -> Result<Vec<String>> {
    let mut modules = BTreeMap::<String, Module>::new();
    for entry in src.read_dir()? {
        let path = entry?.path();
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        if name != "lib" {
            modules.entry(name).or_default().read(&path, 1)?;
        }
    }
    Ok(check(&modules))
}

fn check(modules: &BTreeMap<String, Module>) -> Vec<String> {
    let mut faults = Vec::new();
    for (name, module) in modules {
        // A re-export would hide which module is used.
        for used in module.uses.iter().filter(|used| !modules.contains_key(*used)) {
            faults.push(format!("the engine's module {name} uses `crate::{used}`; name the module that defines it"));
        }
        for foreign in module.impls.difference(&module.types) {
            faults.push(format!("the engine's module {name} has methods of {foreign}; move them to the type's module"));
        }
    }
    let mut visited = BTreeSet::new();
    if let Some(cycle) = modules.keys().find_map(|name| find_cycle(modules, name, &mut Vec::new(), &mut visited)) {
        faults.push(format!("the engine's modules form a cycle: {cycle}"));
    }
    faults
}

/// A depth-first search from `name`, which `path` leads to.
fn find_cycle<'a>(
    modules: &'a BTreeMap<String, Module>,
    name: &'a str,
    path: &mut Vec<&'a str>,
    visited: &mut BTreeSet<&'a str>,
) -> Option<String> {
    if let Some(start) = path.iter().position(|earlier| *earlier == name) {
        return Some(format!("{} -> {name}", path[start..].join(" -> ")));
    }
    let module = modules.get(name)?;
    if !visited.insert(name) {
        return None;
    }
    path.push(name);
    let mut others = module.uses.iter().filter(|used| *used != name);
    let cycle = others.find_map(|used| find_cycle(modules, used, path, visited));
    path.pop();
    cycle
}

impl Module {
    /// Reads a file or a folder whose module is `depth` levels below the crate's root.
    fn read(&mut self, path: &Path, depth: usize) -> Result<()> {
        if path.is_file() {
            let source = std::fs::read_to_string(path)?;
            return self.add(&source, depth).with_context(|| format!("{} can't be parsed", path.display()));
        }
        for entry in path.read_dir()? {
            let path = entry?.path();
            self.read(&path, if path.ends_with("mod.rs") { depth } else { depth + 1 })?;
        }
        Ok(())
    }

    fn add(&mut self, source: &str, depth: usize) -> syn::Result<()> {
        for item in syn::parse_file(source)?.items {
            match item {
                syn::Item::Struct(item) => _ = self.types.insert(item.ident.to_string()),
                syn::Item::Enum(item) => _ = self.types.insert(item.ident.to_string()),
                syn::Item::Impl(item) if item.trait_.is_none() => {
                    if let syn::Type::Path(name) = *item.self_ty {
                        self.impls.extend(name.path.segments.last().map(|segment| segment.ident.to_string()));
                    }
                }
                _ => {}
            }
        }
        // Tokens, unlike the syntax tree, also show the paths inside macro calls.
        self.add_uses(syn::parse_str(source)?, depth);
        Ok(())
    }

    fn add_uses(&mut self, tokens: TokenStream, depth: usize) {
        let tokens = Vec::from_iter(tokens);
        for (at, token) in tokens.iter().enumerate() {
            if let TokenTree::Group(group) = token {
                let is_module = at >= 2 && is_word(&tokens[at - 2], "mod") && group.delimiter() == Delimiter::Brace;
                self.add_uses(group.stream(), depth + usize::from(is_module));
            }
            match after_root(&tokens[at..], depth) {
                Some(TokenTree::Group(list)) => {
                    let list = Vec::from_iter(list.stream());
                    let paths = list.split(|token| is_punct(token, ','));
                    self.uses.extend(paths.filter_map(|path| Some(path.first()?.to_string())));
                }
                Some(name) => _ = self.uses.insert(name.to_string()),
                None => {}
            }
        }
    }
}

/// What follows `crate::`, or as many `super::` as lead to the root, if the tokens start with that.
fn after_root(tokens: &[TokenTree], depth: usize) -> Option<&TokenTree> {
    let is_segment = |tokens: &[TokenTree], word| matches!(tokens, [name, a, b, ..] if is_word(name, word) && is_punct(a, ':') && is_punct(b, ':'));
    if is_segment(tokens, "crate") {
        return tokens.get(3);
    }
    let supers = tokens.chunks(3).take_while(|segment| is_segment(segment, "super")).count();
    if supers == depth { tokens.get(3 * supers) } else { None }
}

fn is_word(token: &TokenTree, word: &str) -> bool {
    matches!(token, TokenTree::Ident(ident) if ident == word)
}

fn is_punct(token: &TokenTree, character: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == character)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn faults_of(a: &str, b: &str) -> String {
        let mut modules = BTreeMap::<String, Module>::new();
        for (name, source) in [("a", a), ("b", b)] {
            modules.entry(name.to_owned()).or_default().add(source, 1).unwrap();
        }
        check(&modules).join("\n")
    }

    #[test]
    fn a_cycle_is_found_however_its_paths_are_written() {
        assert_eq!(faults_of("use crate::b::B; mod tests { use super::*; }", "pub(crate) struct B;"), "");
        for back in ["use crate::{b::X, a::A};", "use super::a;", "fn f() { select! { _ = crate::a::f() => {} } }"] {
            assert!(faults_of("use crate::b::B;", back).contains("a -> b -> a"), "{back}");
        }
    }

    #[test]
    fn a_root_reexport_and_another_modules_methods_are_refused() {
        assert!(faults_of("use crate::B;", "").contains("uses `crate::B`"));
        assert!(faults_of("impl B {}", "struct B; impl B {}").contains("module a has methods of B"));
    }
}
