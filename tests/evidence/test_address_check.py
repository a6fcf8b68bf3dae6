"""URL and IP address validation for page fetches. No test here opens a socket or resolves a name."""

import pytest

from langchain_cove.evidence.download import PageUnavailable, is_public_address, validate_url

NON_PUBLIC_ADDRESSES = {
    "loopback or unspecified": "127.0.0.1 127.8.9.10 0.0.0.0 ::1 ::",
    "private or shared": "10.1.2.3 172.16.0.1 192.168.1.1 100.64.0.1 fd00::1 fec0::1",
    "link-local": "169.254.1.1 fe80::1 fe80::1%eth0",
    "multicast or reserved": "224.0.1.1 255.255.255.255 240.0.0.1 192.0.0.192 198.18.0.1 ff0e::1 168.63.129.16",
    "embedded IPv4": "::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2002:a00:1:: 2001:0:a00:1::",
    "not canonical": "2130706433 127.1 0x7f.0.0.1 0177.0.0.1 localhost",
}


@pytest.mark.parametrize("host", [host for hosts in NON_PUBLIC_ADDRESSES.values() for host in hosts.split()])
def test_non_public_address_is_rejected(host):
    assert not is_public_address(host)


@pytest.mark.parametrize("host", ["93.184.215.14", "172.32.0.1", "2606:2800:21f::1", "64:ff9b::93.184.215.14"])
def test_public_address_is_accepted(host):
    assert is_public_address(host)


@pytest.mark.parametrize(
    "url",
    ["file:///notes.txt", "ftp://a.test/", "ws://a.test/", "page", "http://", "http://[", "https://me:pw@a.test/"],
)
def test_only_http_urls_without_credentials_are_valid(url):
    with pytest.raises(PageUnavailable):
        validate_url(url)
