//! Which proxy leads to the API server, by the rules of kubectl.

use std::net::IpAddr;

use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;

/// `configured` is the kubeconfig's `proxy-url`, which holds whatever `NO_PROXY` says.
pub fn choose(
    server: &Uri,
    configured: Option<&str>,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Uri>, String> {
    let either_case =
        |name: &str| [name, &name.to_lowercase()].into_iter().filter_map(&variable).find(|value| !value.is_empty());
    let name = if server.scheme_str() == Some("http") { "HTTP_PROXY" } else { "HTTPS_PROXY" };
    let (source, proxy) = match (configured, either_case(name)) {
        (Some(proxy), _) => ("proxy-url", proxy.to_string()),
        (None, Some(proxy)) if !is_exempt(server, &either_case("NO_PROXY").unwrap_or_default()) => (name, proxy),
        (None, _) => return Ok(None),
    };
    let with_scheme = if proxy.contains("://") { proxy } else { format!("http://{proxy}") };
    // The URL may hold a password, so the message doesn't quote it.
    let url = with_scheme
        .parse::<Uri>()
        .ok()
        .filter(|url| matches!(url.scheme_str(), Some("http" | "https" | "socks5" | "socks5h")));
    url.map(Some).ok_or_else(|| format!("{source} is not an http, https or socks5 URL"))
}

fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    if host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback()) {
        return true;
    }
    // The matcher follows curl, which has neither ports nor `*.` in its entries.
    let usual_port = if server.scheme_str() == Some("http") { 80 } else { 443 };
    let port = format!(":{}", server.port_u16().unwrap_or(usual_port));
    let entries: Vec<_> = no_proxy.split(',').map(str::trim).filter(|entry| !entry.is_empty()).collect();
    let hosts = entries
        .iter()
        .map(|entry| entry.strip_suffix(&port).unwrap_or(entry).trim_start_matches('*').trim_matches(['[', ']']));
    // As in Go, `.example.com` covers only what is below that domain.
    let hosts: Vec<_> = hosts.filter(|entry| !entry.is_empty() && entry.strip_prefix('.') != Some(host)).collect();
    entries.contains(&"*")
        || Matcher::builder().all("http://proxy").no(hosts.join(",")).build().intercept(server).is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_environments_proxy_is_used_unless_the_server_is_exempt() {
        for (server, no_proxy, is_proxied) in [
            ("https://api.example.com:6443", "", true),
            ("https://api.example.com:6443", "other.com,,api.example.com:443,", true),
            ("https://api.example.com:6443", ".api.example.com", true),
            ("https://api.example.com:6443", "a, example.com,", false),
            ("https://api.example.com:6443", "*.example.com", false),
            ("https://api.example.com:6443", "api.example.com:6443", false),
            ("https://10.1.2.3", "10.0.0.0/8", false),
            ("https://10.1.2.3", "*", false),
            ("https://[fd00::1]:6443", "[fd00::1]:6443", false),
            ("https://127.0.0.2:6443", "", false),
            ("http://api.example.com", "", false),
        ] {
            let variable = |name: &str| match name {
                "https_proxy" => Some("proxy:3128".into()),
                "NO_PROXY" => Some(no_proxy.into()),
                _ => None,
            };
            let expected = is_proxied.then(|| Uri::from_static("http://proxy:3128"));
            assert_eq!(choose(&server.parse().unwrap(), None, variable), Ok(expected), "{server} {no_proxy}");
        }
    }
}
