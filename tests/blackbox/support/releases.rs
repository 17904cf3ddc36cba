//! A site that releases programs, and manifests that name them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::{Authority, Run, Server, World};

pub struct Releases {
    pub server: Server,
    replies: Arc<Mutex<HashMap<String, Vec<u8>>>>,
}

impl Releases {
    pub const SITE: &str = "https://releases.test";

    pub fn start(world: &World) -> Self {
        let replies = Arc::<Mutex<HashMap<String, Vec<u8>>>>::default();
        let known = replies.clone();
        let server =
            Server::http(Authority::new(world).serving(&["releases.test"]), move |request| {
                let login = request.header("authorization").unwrap_or_default();
                let known = known.lock().unwrap();
                let reply = known
                    .get(&format!("{login} {}", request.target()))
                    .or(known.get(request.target()));
                reply.cloned().unwrap_or(Server::response("404 Not Found", "text/plain", ""))
            });
        world.resolve(&[("releases.test:443", &server)], Authority::TRUSTED);
        Self { server, replies }
    }

    /// With an `Authorization` and a space before the path, only for those who send that.
    pub fn reply(&self, path: &str, reply: Vec<u8>) {
        self.replies.lock().unwrap().insert(path.into(), reply);
    }

    /// Publishes the file `~/build/out`, and returns the `[[source]]` for it.
    pub fn publish(&self, world: &World, name: &str) -> String {
        let content = std::fs::read(world.path("~/build/out")).unwrap();
        self.reply(
            &format!("/{name}"),
            Server::response("200 OK", "application/octet-stream", content),
        );
        let sum = world.host("sha256sum ~/build/out");
        format!("[[source]]\narchive = \"{}/{name}\"\nsha256 = \"{}\"\n", Self::SITE, &sum[..64])
    }

    /// A release of `tool`, a shell that first says its version, which it has from a file beside it.
    pub fn tool(&self, world: &World, version: &str) -> String {
        world.write("~/build/tool-x/share/version", format!("{version}\n"));
        let script = "#!/bin/sh\nexport VERSION_FILE=$(dirname $(readlink -f $0))/../share/version\ncat $VERSION_FILE\nexec sh \"$@\"\n";
        world.write_program("~/build/tool-x/bin/tool", script);
        world.host("cd ~/build; tar czf out tool-x");
        self.publish(world, &format!("tool-{version}.tar.gz"))
            + &format!("version = \"{version}\"\n")
    }

    /// Writes `~/tool.toml`, and returns the command that installs it.
    pub fn install(world: &World, rest: &str) -> std::process::Command {
        world.write("~/tool.toml", format!("name = \"tool\"\ncommand = [\"tool\"]\n{rest}"));
        world.appbox(&["install", &world.text("~/tool.toml"), "-y"])
    }

    pub fn installed(world: &World, version: &str) -> Self {
        let releases = Self::start(world);
        Self::install(world, &releases.tool(world, version)).ok();
        releases
    }

    /// How many fetched programs are on the disk.
    pub fn programs(world: &World) -> usize {
        std::fs::read_dir(world.path("~/.local/share/appbox/programs")).map_or(0, Iterator::count)
    }
}
