//! The test that keeps the source free of cycles.
//!
//! In each folder, a module may import only from those that are declared above it. A name that the
//! folder's `mod.rs` re-exports counts for the module that it comes from.

use std::collections::HashMap;
use std::path::Path;

use syn::ext::IdentExt;
use syn::visit::{self, Visit};
use syn::{Attribute, Item, UseTree};

type Names = Vec<String>;

#[derive(Default)]
struct Module {
    /// Its submodules that have files of their own, in order. Those for tests are left out.
    children: Names,
    /// Every path that it mentions, as written.
    paths: Vec<Names>,
    /// The submodule behind each name of a `use self::…`.
    re_exports: HashMap<String, String>,
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| attribute.path().is_ident("cfg"))
}

impl Module {
    fn add_use(&mut self, mut path: Names, tree: &UseTree) {
        match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(path, &step.tree);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_use(path.clone(), tree);
                }
                return;
            }
            UseTree::Name(last) => path.push(last.ident.to_string()),
            UseTree::Rename(last) => path.push(last.ident.to_string()),
            UseTree::Glob(_) => {}
        }
        if let [first, child, .., name] = &path[..]
            && first == "self"
        {
            self.re_exports.insert(name.clone(), child.clone());
        }
        self.paths.push(path);
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        match item {
            Item::Mod(module) if is_for_tests(&module.attrs) => {}
            Item::Mod(module) if module.content.is_none() => {
                self.children.push(module.ident.unraw().to_string());
            }
            Item::Use(import) => self.add_use(Vec::new(), &import.tree),
            _ => visit::visit_item(self, item),
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.paths.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }
}

fn read_all() -> HashMap<Names, Module> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut modules = HashMap::new();
    let mut pending = vec![Names::new()];
    while let Some(place) = pending.pop() {
        let path = source.join(place.join("/"));
        let files = [path.join("main.rs"), path.join("mod.rs"), path.with_extension("rs")];
        let text = files.iter().find_map(|file| std::fs::read_to_string(file).ok()).unwrap();
        let mut module = Module::default();
        module.visit_file(&syn::parse_file(&text).unwrap());
        for child in &module.children {
            pending.push([&place[..], std::slice::from_ref(child)].concat());
        }
        modules.insert(place, module);
    }
    modules
}

/// From the crate's root, if it starts with `crate` or `super`.
fn absolute(place: &[String], path: &[String]) -> Option<Names> {
    let ups = path.iter().take_while(|name| *name == "super").count();
    match path.first()?.as_str() {
        "crate" => Some(path[1..].to_vec()),
        "super" => Some([&place[..place.len() - ups], &path[ups..]].concat()),
        _ => None,
    }
}

#[test]
fn a_module_imports_only_from_those_above_it() {
    let modules = read_all();
    let (mut judged, mut faults) = (0, std::collections::BTreeSet::new());
    for (place, module) in &modules {
        for path in module.paths.iter().filter_map(|path| absolute(place, path)) {
            let shared = place.iter().zip(&path).take_while(|(a, b)| a == b).count();
            let (Some(from), Some(to)) = (place.get(shared), path.get(shared)) else { continue };
            let folder = &modules[&place[..shared]];
            let to = folder.re_exports.get(to).unwrap_or(to);
            let position = |name| folder.children.iter().position(|child| child == name);
            judged += 1;
            if position(to) > position(from) {
                faults.insert(format!("{} imports {}", place.join("::"), path.join("::")));
            }
        }
    }
    assert!(judged > 1000, "only {judged} imports were found");
    assert!(faults.is_empty(), "{faults:#?}");
}
