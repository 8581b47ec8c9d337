//! The fuzz target for the files of the ACME storage directory.

use super::records::{Attempts, OpenChallenge, OpenOrder, Record, Registration};
use super::schedule::{Kind, LONGEST_WAIT, Schedule, Setback, renewal_time};
use super::settings::KeyType;
use super::{account, certificate};

const NOW: i64 = 1_800_000_000;

/// The input is taken as each of the files. What is read can be written back, and no number in it upsets the schedule.
pub fn check(input: &[u8]) {
    read::<Registration>(input);
    read::<OpenOrder>(input);
    if let Some(open) = read::<OpenChallenge>(input) {
        assert!(
            open.key_authorization.bytes().all(|byte| byte.is_ascii_graphic() && !b"<&\"/".contains(&byte))
        );
    }
    if let Some(before) = read::<Attempts>(input) {
        for (lifetime, kind) in
            [(None, Kind::Wasted), (Some(0), Kind::Outage), (Some(before.issued_at), Kind::Abandoned)]
        {
            let schedule = Schedule { retry: 120, lifetime };
            let setback = Setback { error: String::new(), kind, retry_after: Some(before.not_before) };
            let next = schedule.after_failure(&before, setback, NOW, 1.0).not_before;
            assert!(NOW < next && next <= NOW + LONGEST_WAIT);
            assert!((NOW..NOW + LONGEST_WAIT).contains(&schedule.after_success(&before, NOW).not_before));
        }
        assert!(renewal_time(&(0..NOW), Some(&(before.issued_at..before.not_before)), u16::MAX) < NOW);
    }
    // OpenSSL would go through the whole work that an encrypted key asks for.
    if memchr::memmem::find(input, b"ENCRYPTED").is_none() {
        account::parse_key(input);
    }
    if let Ok(identity) = certificate::parse("localhost", input) {
        assert!(identity.all_names().contains(&"localhost".to_owned()));
    }
}

fn read<R: Record + PartialEq>(input: &[u8]) -> Option<R> {
    let record = R::parse(input)?;
    assert!(R::parse(&serde_json::to_vec(&record).unwrap()).is_some_and(|again| again == record));
    Some(record)
}

/// Inputs to start from.
pub fn seeds() -> Vec<Vec<u8>> {
    let (leaf, key) = crate::tls::self_signed(1).unwrap();
    let records = [
        r#"{"url":"https://ca.example/account/1","email":"a@example.com"}"#,
        r#"{"url":"https://ca.example/order/1","key":"none"}"#,
        r#"{"key_authorization":"token_-1.thumbprint","expires":1800000900}"#,
        r#"{"failures":3,"refusals":2,"early_renewals":1,"issued_at":1700000000,"not_before":1800000000,"error":"e"}"#,
        r#"{"failures":4294967295,"refusals":4294967295,"early_renewals":4294967295,
            "issued_at":-9223372036854775808,"not_before":9223372036854775807}"#,
    ];
    let mut seeds: Vec<_> = records.map(|record| record.as_bytes().to_vec()).into();
    seeds.push([leaf.to_pem().unwrap(), key.private_key_to_pem_pkcs8().unwrap()].concat());
    seeds.push(KeyType::P256.generate().unwrap().private_key_to_pem_pkcs8().unwrap());
    seeds
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_seeds_are_sound_and_pass_however_they_are_damaged() {
        let (seeds, mut random) = (seeds(), fastrand::Rng::with_seed(1));
        assert!(read::<Registration>(&seeds[0]).is_some() && read::<OpenOrder>(&seeds[1]).is_some());
        assert!(read::<OpenChallenge>(&seeds[2]).is_some() && read::<Attempts>(&seeds[4]).is_some());
        assert!(
            certificate::parse("localhost", &seeds[5]).is_ok() && account::parse_key(&seeds[6]).is_some()
        );
        for seed in seeds {
            check(&seed);
            for _ in 0..150 {
                let mut damaged = seed.clone();
                damaged[random.usize(..seed.len())] = random.u8(32..127);
                check(&damaged);
                check(&seed[..random.usize(..seed.len())]);
            }
        }
    }
}
