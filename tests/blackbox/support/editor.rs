//! The protocol's reference library, as an editor and as a judge of messages.

use serde_json::Value;

use super::{Run, World};

const PACKAGE: &str = "~/editor/node_modules/@agentclientprotocol/sdk";
pub const SCHEMAS: [&str; 4] =
    ["v1/schema", "v1/schema.unstable", "v2/schema", "v2/schema.unstable"];

impl World {
    /// Returns the start of a shell's command, which the agent's own is to follow.
    pub fn install_editor(&self) -> &'static str {
        self.write("~/editor/editor.mjs", include_str!("../../fixtures/editor.mjs"));
        let mut npm = self.command("npm");
        npm.args([
            "install",
            "--ignore-scripts",
            "--prefix",
            &self.text("~/editor"),
            "@agentclientprotocol/sdk@2",
            "ajv@8",
        ]);
        npm.with_real_registries().ok_in_time();
        "node ~/editor/editor.mjs"
    }

    /// One of [`SCHEMAS`].
    pub fn acp_schema(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(&format!("{PACKAGE}/schema/{name}.json"))).unwrap()
    }

    /// Whether `value` is valid as the first version's `definition`.
    pub fn fits_acp_schema(&self, definition: &str, value: &Value) -> bool {
        let check = "const [file, name, value] = process.argv.slice(1), { $defs } = require(file);
            const judge = new (require('ajv/dist/2020'))({ strict: false, validateFormats: false });
            console.log(judge.validate({ $defs, $ref: '#/$defs/' + name }, JSON.parse(value)))";
        let schema = self.text(&format!("{PACKAGE}/schema/v1/schema.json"));
        let mut node = self.command("node");
        node.current_dir(self.path("~/editor")).args([
            "-e",
            check,
            &schema,
            definition,
            &value.to_string(),
        ]);
        node.ok().stdout.trim().parse().unwrap()
    }
}
