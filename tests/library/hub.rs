//! `lipread-train download`, against a hub on the loopback interface.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use support::TempDirectory;
use support::commands::{get_build_directory, run_expecting_failure, run_successfully};
use support::pipeline::wait_until;

use crate::assert_contains;
use crate::parakeet::write_tiny_model;

struct MockHub {
    directory: TempDirectory,
    endpoint: String,
    request_count: AtomicUsize,
    /// Whether to send only half of the weights.
    should_truncate: AtomicBool,
    /// Whether to keep the connection open after a truncated response.
    should_stall: AtomicBool,
}

impl MockHub {
    fn start() -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let hub = Arc::new(Self {
            directory: TempDirectory::default(),
            endpoint,
            request_count: 0.into(),
            should_truncate: false.into(),
            should_stall: false.into(),
        });
        write_tiny_model(hub.directory.join("files"));
        let weak = Arc::downgrade(&hub);
        std::thread::spawn(move || {
            listener
                .incoming()
                .flatten()
                .try_for_each(|connection| weak.upgrade().map(|hub| drop(hub.handle_request(connection))))
        });
        hub
    }

    fn handle_request(&self, mut connection: TcpStream) -> std::io::Result<()> {
        self.request_count.fetch_add(1, SeqCst);
        let lines: Vec<_> =
            BufReader::new(&connection).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let name = lines[0]
            .split(' ')
            .nth(1)
            .and_then(|path| path.strip_prefix("/owner/tiny/resolve/main/"))
            .unwrap_or("missing");
        let body = std::fs::read(self.directory.join("files").join(name));
        let (status, body) = body.map_or((404, Vec::new()), |body| (200, body));
        let headers =
            format!("ETag: \"{name}\"\r\nX-Repo-Commit: {}\r\nContent-Length: {}", "a".repeat(40), body.len());
        write!(connection, "HTTP/1.1 {status} -\r\n{headers}\r\nConnection: close\r\n\r\n")?;
        if lines[0].starts_with("GET") {
            let is_truncated = name == "model.safetensors" && self.should_truncate.load(SeqCst);
            connection.write_all(&body[..body.len() >> usize::from(is_truncated)])?;
            wait_until("the end of the stall", || !(is_truncated && self.should_stall.load(SeqCst)));
        }
        Ok(())
    }

    /// `lipread-train download id`, after the shell commands of `prelude`.
    fn create_command(&self, prelude: &str, id: &str) -> Command {
        let mut command = Command::new("bash");
        command
            .args(["-c", &format!("{prelude} exec \"$0\" download {id}")])
            .arg(get_build_directory().join("lipread-train"));
        command.env_clear().env("HF_ENDPOINT", &self.endpoint).env("HF_HOME", self.directory.join("home"));
        command.env("XDG_CACHE_HOME", self.directory.join("cache"));
        command
    }

    fn list_partial_files(&self) -> Vec<PathBuf> {
        let home = self.directory.join("home");
        let files = lipread::files::walk_directory(&home).flatten();
        files
            .filter(|path| path.extension() == Some("incomplete".as_ref()) && path.to_string_lossy().contains("model."))
            .collect()
    }
}

#[test]
fn download_recovers_after_sigkill_connection_loss_and_write_failure() {
    let hub = MockHub::start();
    hub.should_truncate.store(true, SeqCst);
    hub.should_stall.store(true, SeqCst);
    let mut child = hub.create_command("", "owner/tiny").stderr(Stdio::null()).spawn().unwrap();
    wait_until("a partial file", || !hub.list_partial_files().is_empty());
    child.kill().unwrap();
    child.wait().unwrap();
    hub.should_stall.store(false, SeqCst);
    assert_contains(
        run_expecting_failure(&mut hub.create_command("HF_HUB_OFFLINE=1", "owner/tiny")),
        "HF_HUB_OFFLINE is set",
    );

    assert_contains(
        run_expecting_failure(&mut hub.create_command("", "owner/tiny")),
        "cannot download owner/tiny: model.safetensors",
    );
    hub.should_truncate.store(false, SeqCst);
    // A limit on file sizes makes writes fail as on a full disk.
    assert_contains(
        run_expecting_failure(&mut hub.create_command("trap '' XFSZ; ulimit -f 100;", "owner/tiny")),
        "File too large",
    );
    assert!(hub.list_partial_files().is_empty());

    let report = run_successfully(&mut hub.create_command("", "owner/tiny"));
    assert_contains(report, hub.directory.join("home/hub/models--owner--tiny/snapshots").to_str().unwrap());
    let request_count = hub.request_count.load(SeqCst);
    for prelude in ["", "HF_HUB_OFFLINE=true"] {
        run_successfully(&mut hub.create_command(prelude, "owner/tiny"));
    }
    assert_eq!(hub.request_count.load(SeqCst), request_count);
}

#[test]
fn offline_mode_sends_no_request_and_unsupported_config_skips_the_weights() {
    let hub = MockHub::start();
    assert_contains(
        run_expecting_failure(&mut hub.create_command("HF_HUB_OFFLINE=1", "owner/tiny")),
        "HF_HUB_OFFLINE is set",
    );
    assert_eq!(hub.request_count.load(SeqCst), 0);
    assert_contains(
        run_expecting_failure(&mut hub.create_command("", "owner/unknown")),
        "cannot download owner/unknown",
    );
    hub.directory.write("files/config.json", r#"{"model_type": "whisper"}"#);
    assert_contains(run_expecting_failure(&mut hub.create_command("", "owner/tiny")), "model_type is \"whisper\"");
    assert!(
        lipread::files::walk_directory(&hub.directory.join("home"))
            .flatten()
            .all(|path| !path.ends_with("model.safetensors"))
    );
}
