//! `hopseal proxy` with no more than two addresses.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use rustix::process::Signal;
use serde_json::json;

use crate::serving::Serving;
use crate::shell::Shell;

/// Its card names its own address. It starts `t-1` on a POST, and has completed it by the time of a GET.
pub(crate) fn agent() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let card = json!({"name": "a", "supportedInterfaces": [{"url": url}]});
    std::thread::spawn(move || {
        for stream in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let head: String = lines.take_while(|line| !line.is_empty()).collect();
            let task = |state| json!({"id": "t-1", "contextId": "c-1", "status": {"state": state}});
            let body = match head.split(' ').nth(1).unwrap() {
                "/message:send" => json!({"task": task("TASK_STATE_WORKING")}),
                "/tasks/t-1" => task("TASK_STATE_COMPLETED"),
                _ => card.clone(),
            };
            write!(&stream, "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{body}").unwrap();
        }
    });
    url
}

pub(crate) fn call(proxy: &Serving, request: &str) {
    let (mut stream, mut response) = (TcpStream::connect(&proxy.url["http://".len()..]).unwrap(), String::new());
    stream.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
    write!(stream, "{request} HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n").unwrap();
    stream.read_to_string(&mut response).unwrap();
    assert!(response.starts_with("HTTP/1.1 200") && response.contains("t-1"), "{response}");
}

#[test]
fn it_makes_a_key_and_its_folder_can_be_read_while_it_runs_and_after_a_kill() {
    let shell = Shell::new();
    let start = || Serving::start(&mut shell.command(&format!("proxy --listen 127.0.0.1:0 --upstream {}", agent())));
    let proxy = start();
    call(&proxy, "POST /message:send");
    assert_eq!(shell.expect(0, "show --json").json()[0]["status"], "confirmed");
    assert_eq!(shell.expect(1, "coverage --json").json()[0]["unfinished"][0]["task_id"], "t-1");
    shell.expect(0, "coverage --older-than 1h");
    shell.expect(0, "verify");
    assert_eq!(proxy.stop(Signal::KILL), None);

    // The agent has moved to another port, and is still the same agent.
    let proxy = start();
    call(&proxy, "GET /tasks/t-1");
    let [task] = &shell.expect(0, "task t-1 --json").json()[..] else { panic!("it is one task") };
    assert_eq!(task["states"], json!(["TASK_STATE_WORKING", "TASK_STATE_COMPLETED"]));
    assert_eq!(task["signed_by_agent"], true);
    assert_eq!(proxy.stop(Signal::TERM), Some(0));
    shell.expect(0, "coverage");
    shell.expect(0, "verify");
}

#[test]
fn miswiring_is_named() {
    let (shell, both) = (Shell::new(), format!("--listen 127.0.0.1:0 --upstream {}", agent()));
    assert!(shell.expect(1, &format!("proxy {both} --check")).stdout.contains("past the sidecar"));
    for (arguments, cause) in [
        ("--listen 127.0.0.1:0".to_owned(), "both `listen` and `upstream`"),
        ("--listen 127.0.0.1:0 --upstream localhost:9".to_owned(), "must be like http://"),
        (format!("{both} --local 7412"), "a host and a port"),
        (format!("{both} --route nowhere"), "a route's url"),
    ] {
        assert!(shell.expect(2, &format!("proxy {arguments}")).stderr.contains(cause), "{arguments}");
    }
    assert!(!shell.path("hopseal-data").exists());
    let listed = &shell.expect(0, "trust list --trust trust.json --json").json()[0]["id"];
    let taken = format!("proxy {both} --trust trust.json --agent {}", listed.as_str().unwrap());
    assert!(shell.expect(2, &taken).stderr.contains("without this key"));
}
