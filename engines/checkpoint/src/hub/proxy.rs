//! The proxy that the environment names, chosen as curl and Python choose it.

use anyhow::{Context, Result, ensure};
use ureq::http::Uri;
use ureq::{Proxy, ProxyProtocol};

/// The proxy for `endpoint`, if there is one. ureq's own choice puts `ALL_PROXY` first, and goes
/// round a proxy that it cannot use.
pub fn choose(endpoint: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Option<Proxy>> {
    let either_case = |name: &str| {
        [name.to_lowercase(), name.to_owned()].into_iter().find_map(|it| Some((variable(&it)?, it)))
    };
    let own = if endpoint.starts_with("http:") { "HTTP_PROXY" } else { "HTTPS_PROXY" };
    let Some((url, name)) = either_case(own).or_else(|| either_case("ALL_PROXY")) else {
        return Ok(None);
    };
    // The URL stays out of messages, since it may hold a password.
    let invalid = || format!("{name} is not the URL of a proxy");
    let given = Proxy::new(&url).ok().with_context(invalid)?;
    let mut proxy = Proxy::builder(given.protocol()).host(given.host()).port(given.port());
    if let Some(username) = given.username() {
        proxy = proxy.username(username).password(given.password().unwrap_or_default());
    }
    let exceptions = either_case("NO_PROXY").unwrap_or_default().0;
    for host in exceptions.split(',').map(str::trim).filter(|host| !host.is_empty()) {
        // A name stands for its subdomains too.
        proxy = proxy.no_proxy(host).no_proxy(&format!(".{}", host.trim_start_matches('.')));
    }
    let proxy = proxy.build().ok().with_context(invalid)?;
    if matches!(proxy.protocol(), ProxyProtocol::Http | ProxyProtocol::Https) {
        return Ok(Some(proxy));
    }
    ensure!(
        endpoint.parse::<Uri>().is_ok_and(|uri| proxy.is_no_proxy(&uri)),
        "{name} names a SOCKS proxy, which is not supported; name an HTTP proxy in {own}"
    );
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(endpoint: &str, variables: &[(&str, &str)]) -> Result<Option<Proxy>> {
        choose(endpoint, |name| Some(variables.iter().find(|pair| pair.0 == name)?.1.into()))
    }

    #[test]
    fn the_variable_of_the_scheme_comes_first() {
        let variables = [
            ("https_proxy", "http://lower.test:1"),
            ("HTTPS_PROXY", "upper.test:2"),
            ("ALL_PROXY", "http://me:p%40ss@all.test:3"),
            ("HTTP_PROXY", "http://plain.test:4"),
        ];
        let proxy = |endpoint, first| chosen(endpoint, &variables[first..]).unwrap();
        let ports = [0, 1, 2, 3].map(|first| proxy("https://hub.test", first).map(|it| it.port()));
        assert_eq!(ports, [Some(1), Some(2), Some(3), None]);
        assert_eq!(proxy("http://hub.test", 0).unwrap().host(), "plain.test");
        assert_eq!(proxy("https://hub.test", 2).unwrap().password(), Some("p@ss"));
    }

    #[test]
    fn a_socks_proxy_is_refused_unless_the_hub_is_excepted() {
        let variables = [("ALL_PROXY", "socks5://me:secret@all.test"), ("no_proxy", "x, hub.test")];
        let error = chosen("https://other.test", &variables).unwrap_err().to_string();
        assert!(error.starts_with("ALL_PROXY names a SOCKS proxy") && !error.contains("secret"));
        for endpoint in ["https://hub.test", "https://mirror.hub.test"] {
            assert!(chosen(endpoint, &variables).unwrap().is_none());
        }
    }
}
