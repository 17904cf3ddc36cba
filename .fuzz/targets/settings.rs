#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| appbox_fuzzing::check("settings", input));
