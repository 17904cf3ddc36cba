//! The certificate authority of one box, which can vouch only for the hosts that are intercepted.

use rcgen::{
    BasicConstraints, CertificateParams, CidrSubnet, DistinguishedName, DnType, Error,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    NameConstraints,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};

use crate::names::{Host, HostRule};

fn named(name: &str) -> DistinguishedName {
    let mut distinguished = DistinguishedName::new();
    distinguished.push(DnType::CommonName, name);
    distinguished
}

/// The crate's default, P-384, would add more than a millisecond to a launch.
fn new_key() -> Result<KeyPair, Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

fn own_params() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = named("appbox authority for one box");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params.use_authority_key_identifier_extension = true;
    params
}

/// Its key and its certificate, both in DER.
pub fn create(hosts: &[HostRule]) -> Result<(Vec<u8>, Vec<u8>), Error> {
    let key = new_key()?;
    let mut params = own_params();
    if !hosts.iter().any(HostRule::is_catch_all) {
        params.name_constraints = Some(constraints(hosts));
    }
    Ok((key.serialize_der(), params.self_signed(&key)?.der().to_vec()))
}

/// Whether the CA that was made for `hosts` can vouch for all that `wanted` names.
pub fn can_vouch(hosts: &[HostRule], wanted: &HostRule) -> bool {
    hosts.iter().any(|rule| rule.covers_hosts_of(wanted))
}

fn constraints(hosts: &[HostRule]) -> NameConstraints {
    let mut permitted_subtrees = Vec::new();
    let mut has_address = false;
    for rule in hosts {
        if let Some(name) = rule.domain() {
            permitted_subtrees.push(GeneralSubtree::DnsName(name.into()));
        } else if let Some(Host::Address(address)) = rule.exact_host() {
            let bits = if address.is_ipv4() { 32 } else { 128 };
            permitted_subtrees
                .push(GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(*address, bits)));
            has_address = true;
        }
    }
    // Names of a kind that no constraint mentions would be unconstrained.
    if hosts.iter().all(|rule| rule.domain().is_none()) {
        permitted_subtrees.push(GeneralSubtree::DnsName("invalid".into()));
    }
    let all_addresses = [CidrSubnet::V4([0; 4], [0; 4]), CidrSubnet::V6([0; 16], [0; 16])];
    let excluded_subtrees =
        if has_address { Vec::new() } else { all_addresses.map(GeneralSubtree::IpAddress).into() };
    NameConstraints { permitted_subtrees, excluded_subtrees }
}

/// A certificate for `host`, with all that strict verifiers ask for, and its key.
pub fn issue(
    ca_key: &[u8],
    host: &str,
) -> Result<(CertificateDer<'static>, PrivateKeyDer<'static>), Error> {
    let issuer = Issuer::new(own_params(), KeyPair::try_from(ca_key)?);
    let key = new_key()?;
    let mut params = CertificateParams::new([host.to_owned()])?;
    params.distinguished_name = named("appbox on behalf of an intercepted host");
    params.is_ca = IsCa::ExplicitNoCa;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params.use_authority_key_identifier_extension = true;
    Ok((
        params.signed_by(&key, &issuer)?.der().clone(),
        PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
    ))
}
