//! The part of a box's file tree that is a project.

use std::path::{Path, PathBuf};

use super::Layout;
use crate::plan::{Access, Content, Inputs, MaskKind, generated};
use crate::policy::Sourced;
use crate::project::commits::git_paths;
use crate::project::{Committing, Project};
use crate::text::shown;

const TOOL_STATE: &str = "a tool's state in the git directory";

impl Layout {
    pub(super) fn project(
        &mut self,
        inputs: &Inputs<'_>,
        project: &Project,
        review: Option<&PathBuf>,
        why: &str,
    ) {
        let access = |writable| if writable { Access::Write } else { Access::Read };
        match review {
            Some(layer) => {
                let content =
                    Content::Layered { source: project.root.clone(), layer: layer.clone() };
                self.add(&project.root, content, why);
                // Through the layer, a commit on the host would show only in part.
                let git_dir = project.repository.iter().map(|repository| &repository.common_dir);
                for dir in git_dir
                    .filter(|dir| dir.starts_with(&project.root) && project.committing.is_none())
                {
                    self.share(dir, Access::Read, "the project's git repository");
                }
            }
            None => self.share(&project.root, access(project.writable), why),
        }
        if let Some(committing) = &project.committing {
            self.private_git(committing);
            let masked = project.survey.hidden.keys().chain(project.survey.protected.keys());
            let line =
                |path| [project.root.join(path).as_os_str().as_encoded_bytes(), b"\0"].concat();
            let content =
                Content::File { content: masked.flat_map(line).collect(), executable: false };
            self.add(git_paths::MASKED, content, "generated");
        }
        // What lies in another of the box's directories is as that one has it.
        let is_elsewhere = |path: &&PathBuf| {
            let mut others = inputs.facts.project.iter().filter(|main| main.root != project.root);
            !others.any(|main| path.starts_with(&main.root) || main.git_outside.contains(path))
        };
        let committing = inputs.facts.project.as_ref().and_then(|main| main.committing.as_ref());
        let is_replaced = |path: &Path| {
            committing.is_some_and(|it| it.is_in_place && path == it.repository.common_dir)
        };
        for path in project.git_outside.iter().filter(is_elsewhere).filter(|it| !is_replaced(it)) {
            self.share(path, access(project.git_writable), "the project's git repository");
        }
        for (caught, how) in [
            (&project.survey.protected, MaskKind::ReadOnly),
            (&project.survey.hidden, MaskKind::Hidden),
        ] {
            for (path, Sourced { value: rule, origin }) in caught {
                let (real, why) =
                    (project.root.join(path), format!("`{}`, from {origin}", shown(rule)));
                if how == MaskKind::ReadOnly && real.ancestors().any(is_replaced) {
                    continue;
                }
                let stand_in = project.stand_ins.get(path).and_then(|made| made.as_ref().ok());
                let redacted = match stand_in {
                    Some(stand_in) => Some(generated::dotenv(inputs, stand_in).into()),
                    None => project.survey.redacted.get(path).cloned(),
                };
                match redacted.filter(|_| how == MaskKind::Hidden) {
                    Some(content) => self.redact(&real, content, &why),
                    None => self.mask(&real, how.clone(), &why),
                }
            }
        }
        for path in &project.tool_state {
            self.make_private(path, None, TOOL_STATE);
        }
        for (dir, entry) in project.generated_hooks() {
            self.make_private(&dir, Some(entry), &format!("a tool makes hooks in its `{entry}`"));
        }
        self.symlinks.extend(project.symlinks.iter().cloned());
    }

    fn private_git(&mut self, committing: &Committing) {
        let Committing { repository, layer, .. } = committing;
        let (common, why) = (&repository.common_dir, "git's files for this run");
        let host = |source, access| Content::Host { source, access };
        self.add(
            git_paths::OBJECTS,
            host(common.join("objects"), Access::System),
            "the project's history",
        );
        let pinned = host(committing.layer.join("pinned"), Access::System);
        self.add(git_paths::PINNED, pinned, "the project's history");
        if committing.has_lfs {
            self.add(
                git_paths::LFS_OBJECTS,
                host(common.join("lfs/objects"), Access::System),
                "the project's history",
            );
        }
        let inside = if committing.is_in_place { common } else { Path::new(git_paths::LAYER) };
        for part in &committing.tool_directories {
            self.add(inside.join(part), host(common.join(part), Access::Read), TOOL_STATE);
            self.make_private(&inside.join(part), None, TOOL_STATE);
        }
        if committing.is_in_place {
            self.add(common, host(layer.join("git"), Access::Write), why);
            for part in &committing.kept_read_only {
                self.share(&common.join(part), Access::Read, "another repository");
            }
        } else {
            self.add(git_paths::LAYER, host(layer.join("git"), Access::Write), why);
            let own: PathBuf =
                Path::new(git_paths::LAYER).iter().chain(repository.own_part()).collect();
            let content = [b"gitdir: ", own.as_os_str().as_encoded_bytes(), b"\n"].concat();
            self.add(git_paths::POINTER, Content::File { content, executable: false }, "generated");
            self.mask(
                &repository.work_tree.join(".git"),
                MaskKind::Replaced(git_paths::POINTER.into()),
                why,
            );
        }
    }

    pub(super) fn kept_files(&mut self, project: &Project, state: &Path) {
        for file in &project.private_files {
            let Some(text) = &file.text else { continue };
            let (real, copy) = (project.root.join(&file.path), state.join(file.copy_name(text)));
            let why = "named in `private`; the app's copy is in its home";
            self.add(&copy, Content::Seed(text.clone()), why);
            self.mask(&real, MaskKind::ReadOnly, why);
            self.mask(&real, MaskKind::Kept(copy), why);
        }
    }
}
