//! Where a box finds git's files under `git = "commit"`: the app's box, and the helper boxes that
//! bring its commits across.

pub const LAYER: &str = "/.appbox/git/layer";
/// The real repository's, read-only. git-lfs looks for its own beside them.
pub const OBJECTS: &str = "/.appbox/git/host/objects";
pub const LFS_OBJECTS: &str = "/.appbox/git/host/lfs/objects";
/// Hard links to the objects that it had at launch.
pub const PINNED: &str = "/.appbox/git/pinned";
pub const POINTER: &str = "/.appbox/git/pointer";
pub const BASE: &str = "/.appbox/git/base";
pub const RECORD: &str = "/.appbox/git/record";
pub const EXCHANGE: &str = "/.appbox/git/exchange";
pub const ORDER: &str = "/.appbox/git/order";
/// The project's hidden and read-only paths, each ending in a NUL.
pub const MASKED: &str = "/.appbox/git/masked";
