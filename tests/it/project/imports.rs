//! Which source file uses which. A re-export is followed to the file that defines the item.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use syn::visit::{self, Visit};
use syn::{Expr, ImplItem, Item, Type, UseTree, Visibility};

use super::files;

/// A path below the crate's root, such as `["gate", "admit"]`.
type Module = Vec<String>;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Import {
    pub(super) from: Module,
    pub(super) to: Module,
}

#[derive(Default)]
struct Source {
    defined: BTreeSet<String>,
    /// The last segment of each is `*` or the name that it exports.
    reexports: Vec<Vec<String>>,
    paths: Vec<Vec<String>>,
    /// The methods that it gives to types of other files. Calling one takes no `use`.
    methods: BTreeSet<String>,
    called: BTreeSet<String>,
}

pub(super) fn imports(root: &Path) -> BTreeSet<Import> {
    let is_source = |file: &Path| file.extension().is_some_and(|kind| kind == "rs");
    let sources: BTreeMap<Module, Source> = files(root)
        .into_iter()
        .filter(|file| is_source(file) && !file.ends_with("main.rs"))
        .map(|file| (module_of(file.strip_prefix(root).unwrap()), read(&file)))
        .collect();
    let mut imports = BTreeSet::new();
    for (from, source) in &sources {
        let named = source.paths.iter().filter_map(|path| resolve(&sources, from, path));
        let called = sources.iter().filter(|(to, other)| {
            from.starts_with(&to[..to.len().saturating_sub(1)]) && !other.methods.is_disjoint(&source.called)
        });
        let used = named.chain(called.map(|(to, _)| to.clone())).filter(|to| to != from);
        imports.extend(used.map(|to| Import { from: from.clone(), to }));
    }
    imports
}

fn module_of(file: &Path) -> Module {
    let path = file.with_extension("");
    let names = path.iter().map(|name| name.to_str().unwrap().to_owned());
    names.filter(|name| name != "mod" && name != "lib").collect()
}

/// The module that holds what `path` names, as seen from `module`.
fn resolve(sources: &BTreeMap<Module, Source>, module: &[String], path: &[String]) -> Option<Module> {
    let Some((first, rest)) = path.split_first() else { return Some(module.to_vec()) };
    let child = [module, std::slice::from_ref(first)].concat();
    match first.as_str() {
        "crate" => resolve(sources, &[], rest),
        "self" => resolve(sources, module, rest),
        "super" => resolve(sources, module.split_last()?.1, rest),
        _ if sources.contains_key(&child) => resolve(sources, &child, rest),
        name => {
            let exported = sources[module].reexports.iter().find_map(|reexport| {
                let (last, parent) = reexport.split_last()?;
                let holder = resolve(sources, module, parent).filter(|holder| holder != module)?;
                let is_there = last == name || (last == "*" && sources[&holder].defined.contains(name));
                is_there.then(|| resolve(sources, &holder, path))?
            });
            exported.or_else(|| Some(module.to_vec()))
        }
    }
}

fn read(file: &Path) -> Source {
    let (items, mut source) =
        (syn::parse_file(&std::fs::read_to_string(file).unwrap()).unwrap().items, Source::default());
    source.defined = items.iter().filter_map(name_of).map(ToString::to_string).collect();
    for item in &items {
        match item {
            // The only inline modules are tests.
            Item::Mod(_) => {}
            Item::Use(item) if matches!(item.vis, Visibility::Inherited) => {
                source.paths.extend(flatten(&item.tree))
            }
            Item::Use(item) => source.reexports.extend(flatten(&item.tree)),
            _ => source.visit_item(item),
        }
    }
    source
}

fn name_of(item: &Item) -> Option<&syn::Ident> {
    match item {
        Item::Const(item) => Some(&item.ident),
        Item::Enum(item) => Some(&item.ident),
        Item::Fn(item) => Some(&item.sig.ident),
        Item::Struct(item) => Some(&item.ident),
        Item::Trait(item) => Some(&item.ident),
        Item::Type(item) => Some(&item.ident),
        _ => None,
    }
}

fn flatten(tree: &UseTree) -> Vec<Vec<String>> {
    match tree {
        UseTree::Path(path) => flatten(&path.tree)
            .into_iter()
            .map(|rest| [vec![path.ident.to_string()], rest].concat())
            .collect(),
        UseTree::Name(name) => vec![vec![name.ident.to_string()]],
        UseTree::Rename(rename) => vec![vec![rename.ident.to_string()]],
        UseTree::Glob(_) => vec![vec!["*".into()]],
        UseTree::Group(group) => group.items.iter().flat_map(flatten).collect(),
    }
}

impl Visit<'_> for Source {
    fn visit_path(&mut self, path: &syn::Path) {
        let segments: Vec<_> = path.segments.iter().map(|segment| segment.ident.to_string()).collect();
        if let [.., owner, function] = &segments[..]
            && owner == "Self"
        {
            self.called.insert(function.clone());
        }
        // A lone name may be a variable that is spelled like a module.
        if segments.len() > 1 || segments[0].starts_with(char::is_uppercase) {
            self.paths.push(segments);
        }
        visit::visit_path(self, path);
    }

    fn visit_expr_method_call(&mut self, call: &syn::ExprMethodCall) {
        // A one-word method of some other value may as well be a library's.
        let name = call.method.to_string();
        if name.contains('_') || matches!(&*call.receiver, Expr::Path(value) if value.path.is_ident("self")) {
            self.called.insert(name);
        }
        visit::visit_expr_method_call(self, call);
    }

    fn visit_item_impl(&mut self, block: &syn::ItemImpl) {
        if let (None, Type::Path(owner)) = (&block.trait_, &*block.self_ty)
            && !self.defined.contains(&owner.path.segments.last().unwrap().ident.to_string())
        {
            self.methods.extend(block.items.iter().filter_map(|item| match item {
                ImplItem::Fn(method) if !matches!(method.vis, Visibility::Inherited) => {
                    Some(method.sig.ident.to_string())
                }
                _ => None,
            }));
        }
        visit::visit_item_impl(self, block);
    }
}
