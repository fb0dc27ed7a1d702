//! A connection URL, in libpq's spelling. No message from here repeats it, since it may hold a password.

use std::net::IpAddr;
use std::path::{self, PathBuf};
use std::time::Duration;

use hopseal_store::StoreError;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};

use crate::failure::{Failure, with_causes};
use crate::tls::Tls;

const SCHEME: &str = "postgres://";

/// Defaults, which the URL's own parameters override. A connection to a silent server times out after about 15 seconds.
const DEFAULTS: &str = "application_name=hopseal&connect_timeout=5&keepalives_idle=5&keepalives_interval=2\
                        &keepalives_retries=5";
const UNACKNOWLEDGED: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub(crate) struct Url {
    /// The URL, with the paths in it made absolute.
    pub text: String,
    /// One for each host, in the order to try them.
    pub servers: Vec<Config>,
    pub tls: Tls,
    /// The hosts and the database, for messages.
    pub place: String,
}

impl Url {
    pub(crate) fn parse(text: &str) -> Result<Self, StoreError> {
        Self::parse_as("the given URL", text)
    }

    pub(crate) fn parse_as(name: &str, text: &str) -> Result<Self, StoreError> {
        Self::split(text.trim()).map_err(|cause| Failure::Misconfigured(cause).at(name))
    }

    /// The database's name, unless it defaults to that of the system's user.
    pub(crate) fn database(&self) -> Option<&str> {
        self.servers.first().and_then(|server| server.get_dbname().or(server.get_user()))
    }

    /// The same URL for another login. The database is named, since it would default to the user's name.
    pub(crate) fn with_login(&self, user: &str, password: &str, database: &str) -> Result<Self, String> {
        let rest = self.text.rsplit_once('@').map_or(&self.text[SCHEME.len()..], |(_, rest)| rest);
        let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
        let hosts = address.split_once('/').map_or(address, |(hosts, _)| hosts);
        let kept = query.split('&').filter(|pair| !pair.starts_with("user=") && !pair.starts_with("password="));
        let database = encode(database.as_bytes());
        let query = kept.collect::<Vec<_>>().join("&");
        Self::split(&format!("{SCHEME}{user}:{password}@{hosts}/{database}?{query}"))
    }

    fn split(text: &str) -> Result<Self, String> {
        let rest = text.strip_prefix(SCHEME).or_else(|| text.strip_prefix("postgresql://"));
        let rest = rest.ok_or("a URL has the form postgres://USER:PASSWORD@HOST:PORT/DATABASE")?;
        let (login, rest) = rest.split_at(rest.rfind('@').map_or(0, |at| at + 1));
        // Otherwise part of a password could be taken for a host, and be looked up and shown.
        if login.matches(['@', '?']).count() > 1 {
            return Err("within a user, a password or a parameter, write @ as %40 and ? as %3F".into());
        }
        if text.contains(char::is_control) {
            return Err("it must be one line, without control characters".into());
        }
        let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, database) = address.split_once('/').unwrap_or((address, ""));
        let mut hosts = Hosts::new(hosts);

        let mut tls = Tls::default();
        let mut for_driver = vec![DEFAULTS.to_owned()];
        let mut kept = Vec::new();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once('=').ok_or("a parameter has no value")?;
            let value = percent_decode_str(value).decode_utf8_lossy();
            let mut pair_to_keep = pair.to_owned();
            let mut file = || {
                let path = path::absolute(&*value).map_err(|cause| format!("{key}: {cause}"))?;
                pair_to_keep = format!("{key}={}", encode(path.as_os_str().as_encoded_bytes()).replace("%2F", "/"));
                Ok::<Option<PathBuf>, String>(Some(path))
            };
            match key {
                "host" => hosts.names = listed(&value),
                "port" => hosts.ports = listed(&value),
                "hostaddr" => hosts.addresses = listed(&value),
                "sslmode" => tls.mode = value.parse()?,
                "sslrootcert" if value == "system" => tls.system_roots = true,
                "sslrootcert" => tls.roots = file()?,
                "sslcert" => tls.certificate = file()?,
                "sslkey" => tls.key = file()?,
                _ => for_driver.extend(in_drivers_terms(key, &value, pair)?),
            }
            kept.push(pair_to_keep);
        }

        let hosts = hosts.parameters()?;
        let server = |host: &String| -> Result<Config, String> {
            let url = format!("{SCHEME}{login}/{database}?{host}&{}", for_driver.join("&"));
            let mut config: Config = url.parse().map_err(|error| with_causes(&error))?;
            // PostgreSQL has no TLS on Unix sockets.
            let is_socket = matches!((config.get_hosts(), config.get_hostaddrs()), ([Host::Unix(_)], []));
            config.ssl_mode(if !is_socket && tls.is_wanted(is_local(&config)) {
                SslMode::Require
            } else {
                SslMode::Disable
            });
            config.tcp_user_timeout(config.get_tcp_user_timeout().copied().unwrap_or(UNACKNOWLEDGED));
            if hosts.len() > 1 && config.get_target_session_attrs() == TargetSessionAttrs::Any {
                config.target_session_attrs(TargetSessionAttrs::ReadWrite);
            }
            Ok(config)
        };
        let servers = hosts.iter().map(server).collect::<Result<Vec<_>, _>>()?;
        let database = servers[0].get_dbname().or(servers[0].get_user()).unwrap_or_default();
        let place = format!("{}/{database}", servers.iter().map(host_and_port).collect::<Vec<_>>().join(","));
        let query = if kept.is_empty() { String::new() } else { format!("?{}", kept.join("&")) };
        Ok(Self { text: format!("{SCHEME}{login}{address}{query}"), servers, tls, place })
    }
}

/// The driver's spelling of the parameter `pair`, or `None` if it changes nothing here.
///
/// The driver refuses unknown parameters, so a requirement that can't be met, such as `sslcrl`, is never ignored.
fn in_drivers_terms(key: &str, value: &str, pair: &str) -> Result<Option<String>, &'static str> {
    Ok(match (key, value) {
        ("target_session_attrs", "primary") => Some("target_session_attrs=read-write".into()),
        ("target_session_attrs", "standby") => Some("target_session_attrs=read-only".into()),
        ("target_session_attrs", "prefer-standby") => Some("target_session_attrs=any".into()),
        ("keepalives_count", _) => Some(format!("keepalives_retries={}", encode(value.as_bytes()))),
        ("gssencmode", "disable" | "prefer") => None,
        ("gssencmode", _) => return Err("there is no GSSAPI encryption; remove gssencmode, and use sslmode=require"),
        // The driver always speaks UTF-8, names itself and sends SNI. It has no GSSAPI, and no TLS before 1.2.
        ("client_encoding" | "fallback_application_name" | "sslcompression", _)
        | ("krbsrvname" | "gsslib" | "gssdelegation", _)
        | ("sslsni", "1")
        | ("ssl_min_protocol_version", "TLSv1" | "TLSv1.1" | "TLSv1.2") => None,
        _ => Some(pair.into()),
    })
}

/// The lists of hosts, ports and numeric addresses, percent-encoded. A parameter replaces what came before the path.
struct Hosts {
    names: Vec<String>,
    ports: Vec<String>,
    addresses: Vec<String>,
}

impl Hosts {
    fn new(list: &str) -> Self {
        let split = |host: &str| {
            let (name, port) = host.rsplit_once(':').filter(|_| !host.ends_with(']')).unwrap_or((host, ""));
            (name.trim_matches(['[', ']']).to_owned(), port.to_owned())
        };
        let (names, ports) = list.split(',').map(split).unzip();
        Self { names, ports, addresses: Vec::new() }
    }

    /// The driver's parameters for each host alone.
    fn parameters(mut self) -> Result<Vec<String>, &'static str> {
        if self.names == [""] {
            self.names.clone_from(&self.addresses);
        }
        let count = self.names.len();
        if count == 0 || self.names.contains(&String::new()) {
            return Err("it names no host; for a Unix socket, add ?host=/var/run/postgresql");
        }
        if ![1, count].contains(&self.ports.len()) || ![0, count].contains(&self.addresses.len()) {
            return Err("its lists of hosts, ports and addresses differ in length");
        }
        let one = |(at, (name, port)): (usize, (&String, &String))| match self.addresses.get(at) {
            Some(address) => format!("host={name}&port={port}&hostaddr={address}"),
            None => format!("host={name}&port={port}"),
        };
        Ok(self.names.iter().zip(self.ports.iter().cycle()).enumerate().map(one).collect())
    }
}

fn listed(value: &str) -> Vec<String> {
    value.split(',').map(|item| encode(item.as_bytes())).collect()
}

fn encode(bytes: &[u8]) -> String {
    const RESERVED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
    percent_encode(bytes, RESERVED).to_string()
}

/// Whether the connection goes to a loopback address.
fn is_local(config: &Config) -> bool {
    match (config.get_hostaddrs(), config.get_hosts()) {
        ([address], _) => address.is_loopback(),
        (_, [Host::Tcp(name)]) => {
            name == "localhost" || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
        }
        _ => false,
    }
}

fn host_and_port(config: &Config) -> String {
    let port = config.get_ports().first().unwrap_or(&5432);
    match config.get_hosts().first() {
        Some(Host::Tcp(name)) => format!("{name}:{port}"),
        Some(Host::Unix(dir)) => format!("{}:{port}", dir.display()),
        None => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Url {
        Url::parse(text).unwrap()
    }

    #[test]
    fn tls_is_required_beyond_this_machine_unless_disabled() {
        for (url, required) in [
            ("postgres://db.example/audit", true),
            ("postgres://db.example/audit?sslmode=prefer", true),
            ("postgres://db.example/audit?sslmode=allow", true),
            ("postgres://localhost.example/audit", true),
            ("postgres://localhost/audit?hostaddr=192.0.2.1", true),
            ("postgres://localhost/audit?host=db.example", true),
            ("postgres://db.example/audit?sslmode=disable", false),
            ("postgresql://localhost/audit", false),
            ("postgres://[::1]:5433/audit", false),
            ("postgres:///audit?host=/var/run/postgresql&sslmode=require", false),
            ("postgres://127.0.0.1/audit?sslmode=require", true),
            ("postgres://127.0.0.1/audit?sslrootcert=ca.pem", true),
            ("postgres://127.0.0.1/audit?sslrootcert=system", true),
        ] {
            let expected = if required { SslMode::Require } else { SslMode::Disable };
            assert_eq!(parse(url).servers[0].get_ssl_mode(), expected, "{url}");
        }
    }

    #[test]
    fn each_host_is_judged_alone_and_must_be_writable() {
        let url = parse(" postgres://me:s%40cret@localhost:1,db.example/audit?connect_timeout=9\r\n");
        assert_eq!(url.place, "localhost:1,db.example:5432/audit");
        for (server, mode) in url.servers.iter().zip([SslMode::Disable, SslMode::Require]) {
            assert_eq!((server.get_ssl_mode(), server.get_password()), (mode, Some(&b"s@cret"[..])));
            assert_eq!(server.get_target_session_attrs(), TargetSessionAttrs::ReadWrite);
            assert_eq!(server.get_connect_timeout(), Some(&Duration::from_secs(9)));
        }
    }

    #[test]
    fn libpqs_parameters_are_translated_or_passed_over_unless_they_demand_something() {
        let server = |query: &str| parse(&format!("postgres://db.example/audit?{query}")).servers.remove(0);
        assert_eq!(server("target_session_attrs=primary").get_target_session_attrs(), TargetSessionAttrs::ReadWrite);
        assert_eq!(server("target_session_attrs=standby").get_target_session_attrs(), TargetSessionAttrs::ReadOnly);
        assert_eq!(server("keepalives_count=9").get_keepalives_retries(), Some(9));
        for idle in ["gssencmode=disable", "gssencmode=prefer", "client_encoding=LATIN1", "sslsni=1"] {
            assert_eq!(server(idle), server(""), "{idle}");
        }
        for (key, value) in [("gssencmode", "require"), ("sslcrl", "a.crl"), ("ssl_min_protocol_version", "TLSv1.3")] {
            let error = Url::parse(&format!("postgres://db.example/audit?{key}={value}")).map(drop).unwrap_err();
            assert!(error.to_string().contains(key), "{error}");
        }
    }

    #[test]
    fn parameters_replace_hosts_and_ports() {
        for (url, place) in [
            ("postgres://me@:5433/audit?host=/var/run/postgresql", "/var/run/postgresql:5433/audit"),
            ("postgres://me@%2Ftmp", "/tmp:5432/me"),
            ("postgres://a/audit?port=5433", "a:5433/audit"),
            ("postgres:///audit?host=a,b&port=1,2", "a:1,b:2/audit"),
            ("postgres://[::1],[::2]:7/audit", "::1:5432,::2:7/audit"),
            ("postgres:///audit?hostaddr=192.0.2.1", "192.0.2.1:5432/audit"),
        ] {
            assert_eq!(parse(url).place, place);
        }
        assert!(Url::parse("postgres://a,b,c/audit?port=1,2").is_err());
    }

    #[test]
    fn a_kept_url_finds_its_files_from_any_directory() {
        let kept = parse("postgres://db.example/audit?sslrootcert=my%20ca.pem").text;
        assert!(kept.starts_with("postgres://db.example/audit?sslrootcert=/"), "{kept}");
        assert_eq!(parse(&kept).tls.roots, Some(path::absolute("my ca.pem").unwrap()));
    }

    #[test]
    fn another_login_keeps_nothing_of_the_first() {
        for url in [
            "postgres://admin:hunter2@a,b?sslmode=require",
            "postgres://a,b/?user=admin&password=hunter2&sslmode=require",
        ] {
            assert_eq!(
                parse(url).with_login("u", "p", "my db").unwrap().text,
                "postgres://u:p@a,b/my%20db?sslmode=require"
            );
        }
    }

    #[test]
    fn no_refusal_repeats_a_password() {
        for url in [
            "host=db.example password=hunter2",
            "mysql://me:hunter2@db.example/audit",
            "postgres://me:a@hunter2@db.example/audit",
            "postgres://db.example/audit?password=a@hunter2",
            "postgres://me:hunter2/audit",
            "postgres://me:hunter2@/audit",
            "postgres://me:hunter2@db.example/audit?sslmode=sure",
            "postgres://me:hunter2@db.example/audit?unknown=1",
            "postgres://db.example/audit?password=a&hunter2",
        ] {
            let error = Url::parse(url).map(|url| url.place).unwrap_err();
            assert!(!format!("{error} {error:?}").contains("hunter2"), "{error}");
        }
    }
}
