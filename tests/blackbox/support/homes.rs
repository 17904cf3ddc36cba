//! A home that is hard to copy, and a way to compare copies.

use super::World;

/// Run in a box. `$OUTSIDE` is a directory of the host's.
pub const AWKWARD_HOME: &str = r#"
    set -e; cd; mkdir -p dir/empty cache/mod shut
    echo text > dir/file; chmod 640 dir/file; ln dir/file shut/same; echo '#!/bin/sh' > tool; chmod 751 tool
    echo secret > shut/locked; echo x > cache/mod/x; mkfifo fifo; : > nothing
    echo odd > "$(printf 'a b\n\377\033[1m')"; echo long > dir/$(printf 'n%.0s' $(seq 200))
    ln -s "$OUTSIDE" outside; ln -s .//dir/../gone dangling; ln -s $(printf 't%.0s' $(seq 300)) long-link
    for at in $(seq 1 30); do printf data | dd of=holes bs=1M seek=$at conv=notrunc 2>/dev/null; done; truncate -s 40M holes
    truncate -s 1T vast
    touch -h -d '2001-02-03 04:05:06.789' dir/file dangling fifo dir; touch -d 1960-01-01 tool
    chmod -R a-w cache; chmod 0 shut/locked shut
"#;

/// Run on the host in a home or a snapshot, as a root who can read it all.
pub const LIST_HOME: &str = r#"
    find . -mindepth 1 -type d -printf '%p %m %T@\n' -o ! -type d -printf '%p %y %m %T@ %n %s %l\n' | LC_ALL=C sort
    find . -type f ! -name vast -exec cksum {} + | LC_ALL=C sort
    test "$(du -sk . | cut -f1)" -lt 2000 && echo has its holes
"#;

impl World {
    /// For as long as the world that is returned lasts.
    pub fn keep_snapshots_on_another_filesystem(&self) -> World {
        let (other, data) = (World::under("/dev/shm".as_ref()), "~/.local/share/appbox");
        self.host(&format!("mkdir -p {data}; ln -s {} {data}/snapshots", other.project.display()));
        other
    }
}
