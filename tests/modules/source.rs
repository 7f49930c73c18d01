//! A crate's modules, and the paths that each of them mentions.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// The segments after `crate`.
pub type ModulePath = Vec<String>;

#[derive(Default)]
struct Module {
    references: Vec<Vec<String>>,
    /// By the name that each is given.
    imports: BTreeMap<String, Vec<String>>,
    globs: Vec<Vec<String>>,
    items: BTreeSet<String>,
}

#[derive(Default)]
pub struct Crate(BTreeMap<ModulePath, Module>);

fn is(token: Option<&TokenTree>, text: &str) -> bool {
    token.is_some_and(|token| !matches!(token, TokenTree::Group(_)) && token.to_string() == text)
}

fn split(stream: TokenStream) -> Vec<TokenTree> {
    stream.into_iter().collect()
}

/// The identifiers of the path that `tokens` start with, and what follows the last of them.
fn leading_path(mut tokens: &[TokenTree]) -> (Vec<String>, &[TokenTree]) {
    let mut path = Vec::new();
    while let [TokenTree::Ident(segment), rest @ ..] = tokens {
        path.push(segment.to_string());
        if !is(rest.first(), ":") || !is(rest.get(1), ":") {
            return (path, rest);
        }
        tokens = &rest[2..];
    }
    (path, tokens)
}

fn is_test_attribute(tokens: &[TokenTree]) -> bool {
    let [hash, TokenTree::Group(attribute), ..] = tokens else { return false };
    let text = attribute.stream().to_string().replace(' ', "");
    is(Some(hash), "#") && ["cfg(test", "cfg(all(test", "cfg(any(test"].iter().any(|start| text.starts_with(start))
}

/// What follows the item, field or statement that `tokens` start with.
fn after_item(tokens: &[TokenTree]) -> &[TokenTree] {
    let is_body = |token: &TokenTree| matches!(token, TokenTree::Group(group) if group.delimiter() == Delimiter::Brace);
    let end = tokens.iter().position(|token| is(Some(token), ";") || is_body(token));
    end.map_or(&[], |end| &tokens[end + 1..])
}

impl Module {
    fn add_use(&mut self, prefix: &[String], tree: &[TokenTree]) {
        let (segments, rest) = leading_path(tree);
        let mut path = [prefix, &segments].concat();
        path.pop_if(|last| last == "self");
        match rest {
            [TokenTree::Group(branches)] => {
                let branches = split(branches.stream());
                let branches = branches.split(|token| is(Some(token), ",")).filter(|branch| !branch.is_empty());
                return branches.for_each(|branch| self.add_use(&path, branch));
            }
            [_star] => self.globs.push(path.clone()),
            [_as, name] => drop(self.imports.insert(name.to_string(), path.clone())),
            _ => self.imports.extend(path.last().map(|name| (name.clone(), path.clone()))),
        }
        self.references.push(path);
    }
}

impl Crate {
    pub fn read(source_directory: &Path) -> Self {
        let mut library = Self::default();
        library.read_file(&Vec::new(), &source_directory.join("lib.rs"), source_directory);
        library
    }

    /// `directory` is where the module's children are.
    fn read_file(&mut self, module: &ModulePath, file: &Path, directory: &Path) {
        let text = std::fs::read_to_string(file).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
        self.scan(module, &split(text.parse().expect("the source is Rust")), directory);
    }

    fn scan(&mut self, module: &ModulePath, mut tokens: &[TokenTree], directory: &Path) {
        self.0.entry(module.clone()).or_default();
        while let [first, rest @ ..] = tokens {
            let current = self.0.get_mut(module).expect("it was just added");
            tokens = match (first, rest) {
                _ if is_test_attribute(tokens) => after_item(rest),
                (TokenTree::Ident(keyword), [TokenTree::Ident(name), body, rest @ ..]) if keyword == "mod" => {
                    let child = [&module[..], &[name.to_string()]].concat();
                    let directory = directory.join(name.to_string());
                    match (body, directory.with_extension("rs")) {
                        (TokenTree::Group(body), _) => self.scan(&child, &split(body.stream()), &directory),
                        (_, file) if file.exists() => self.read_file(&child, &file, &directory),
                        _ => self.read_file(&child, &directory.join("mod.rs"), &directory),
                    }
                    rest
                }
                (TokenTree::Ident(keyword), [TokenTree::Ident(_), ..]) if keyword == "use" => {
                    let end = rest.iter().position(|token| is(Some(token), ";")).unwrap_or(rest.len());
                    current.add_use(&[], &rest[..end]);
                    &rest[end..]
                }
                (TokenTree::Ident(keyword), [TokenTree::Ident(name), ..])
                    if "const enum fn static struct trait type".split(' ').any(|known| keyword == known) =>
                {
                    current.items.insert(name.to_string());
                    rest
                }
                (TokenTree::Ident(_), _) => {
                    let (path, rest) = leading_path(tokens);
                    current.references.extend(Some(path).filter(|path| path.len() > 1));
                    rest
                }
                (TokenTree::Group(group), _) => {
                    self.scan(module, &split(group.stream()), directory);
                    rest
                }
                _ => rest,
            };
        }
    }

    pub fn references(&self) -> impl Iterator<Item = (&ModulePath, &Vec<String>)> {
        self.0.iter().flat_map(|(name, module)| module.references.iter().map(move |path| (name, path)))
    }

    /// The modules that `path` passes through, when it is written in `from`.
    pub fn modules_along(&self, from: &ModulePath, path: &[String]) -> Vec<ModulePath> {
        let mut visited = Vec::new();
        self.follow(from.clone(), path, &mut visited, &mut BTreeSet::new());
        visited
    }

    /// Returns whether the path leads to something of this crate. `tried` ends the loop that `use a::a` would make.
    fn follow(
        &self,
        mut at: ModulePath,
        path: &[String],
        visited: &mut Vec<ModulePath>,
        tried: &mut BTreeSet<(ModulePath, String)>,
    ) -> bool {
        for (index, segment) in path.iter().enumerate() {
            let (module, child) = (&self.0[&at], [&at[..], std::slice::from_ref(segment)].concat());
            match segment.as_str() {
                "crate" => at.clear(),
                "super" => drop(at.pop()),
                "self" => {}
                _ if self.0.contains_key(&child) => at = child,
                _ if module.items.contains(segment) => return true,
                _ if !tried.insert((at.clone(), segment.clone())) => return false,
                _ => {
                    if let Some(import) = module.imports.get(segment) {
                        return self.follow(at, &[import, &path[index + 1..]].concat(), visited, tried);
                    }
                    return module.globs.iter().any(|glob| {
                        let mut through = Vec::new();
                        let is_found = self.follow(at.clone(), &[glob, &path[index..]].concat(), &mut through, tried);
                        visited.extend(through.into_iter().filter(|_| is_found));
                        is_found
                    });
                }
            }
            visited.push(at.clone());
        }
        true
    }
}
