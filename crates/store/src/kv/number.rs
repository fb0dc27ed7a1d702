//! Numbers in few bytes that sort as the numbers do: a count of bytes, then that many, big-endian.

/// The bytes of `number`.
pub fn bytes(number: u64) -> impl Iterator<Item = u8> {
    let zeros = number.leading_zeros() as u8 / 8;
    [8 - zeros].into_iter().chain(number.to_be_bytes().into_iter().skip(zeros.into()))
}

/// The number at the start of `bytes`, and what follows it.
pub fn take(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let (len, rest) = bytes.split_first().filter(|(len, _)| **len <= 8)?;
    let (digits, rest) = rest.split_at_checked((*len).into())?;
    Some((digits.iter().fold(0, |number, digit| number << 8 | u64::from(*digit)), rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_their_order_and_come_back() {
        let numbers: Vec<u64> = (1..64).flat_map(|bits| [(1 << bits) - 1, 1 << bits]).chain([u64::MAX]).collect();
        let encoded: Vec<Vec<u8>> = numbers.iter().map(|number| bytes(*number).chain([7]).collect()).collect();
        assert!(encoded.is_sorted());
        assert!(encoded.iter().map(|bytes| take(bytes)).eq(numbers.iter().map(|number| Some((*number, &[7][..])))));
        assert_eq!([take(&[0]), take(&[2, 1]), take(&[9; 10])], [Some((0, &[][..])), None, None]);
    }
}
