//! Real display servers, with no screen.

use super::{Run, Running, World, program};

pub struct Display {
    server: Running,
    /// Those by which programs find it.
    pub variables: Vec<(String, String)>,
}

impl Display {
    pub fn wayland(world: &World) -> Self {
        let config =
            "xwayland disable\ndefault_border none\nexec echo \"$WAYLAND_DISPLAY $SWAYSOCK\"\n";
        // It refuses to run as root.
        let mut sway = world.command("unshare");
        sway.args(["--user", "--map-user=1000", "--map-group=1000"]).arg(program("sway"));
        sway.arg("-c").arg(world.write("~/sway.conf", config));
        let mut server = sway.env("WLR_BACKENDS", "headless").env("WLR_RENDERER", "pixman").start();
        let variables = vec![
            ("WAYLAND_DISPLAY".into(), server.expect(" ")),
            ("SWAYSOCK".into(), server.expect("\n")),
        ];
        Self { server, variables }
    }

    pub fn x11(world: &World) -> Self {
        let flags = ["-displayfd", "1", "-nolisten", "tcp", "-noreset"];
        let mut server = world.command(program("Xvfb")).args(flags).start();
        let variables = vec![("DISPLAY".into(), format!(":{}", server.expect("\n")))];
        Self { server, variables }
    }

    /// For the start of a shell's command.
    pub fn assignments(&self) -> String {
        self.variables.iter().map(|(name, value)| format!("{name}={value} ")).collect()
    }

    /// The program that then holds the clipboard ends with the server.
    pub fn copy(&self, world: &World, media_type: &str, content: &[u8]) {
        let tool = if self.variables[0].0 == "DISPLAY" {
            "xclip -selection clipboard -t"
        } else {
            "wl-copy --type"
        };
        world.write("~/copied", content);
        world.host(&format!(
            "{}{tool} {media_type} < ~/copied > /dev/null 2>&1",
            self.assignments()
        ));
    }
}

impl Drop for Display {
    /// An X server that is killed leaves its socket behind.
    fn drop(&mut self) {
        if self.variables[0].0 == "DISPLAY" {
            self.server.signal(rustix::process::Signal::TERM);
            let _ = self.server.child.wait();
        }
    }
}
