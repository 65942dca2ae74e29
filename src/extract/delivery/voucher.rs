//! Journal lines, and the check that D365 can post a voucher. D365 imports an invalid voucher without an error, and
//! rejects it only when the journal is posted.

use std::collections::BTreeMap;

use bigdecimal::{BigDecimal, Signed};

use crate::error::{Error, Result};

#[derive(Default)]
pub(super) struct JournalLine {
    pub line_number: String,
    pub journal_name: String,
    pub voucher: String,
    pub date: String,
    pub account: String,
    pub currency: String,
    pub debit: String,
    pub credit: String,
}

impl JournalLine {
    pub const HEADER: [&'static str; 9] = [
        "LINENUMBER",
        "JOURNALNAME",
        "VOUCHER",
        "TRANSDATE",
        "ACCOUNTTYPE",
        "ACCOUNTDISPLAYVALUE",
        "CURRENCYCODE",
        "DEBITAMOUNT",
        "CREDITAMOUNT",
    ];

    /// Returns the values in the order of `HEADER`.
    pub fn to_fields(&self) -> [&str; 9] {
        let Self { line_number, journal_name, voucher, date, account, currency, debit, credit } = self;
        [line_number, journal_name, voucher, date, "Ledger", account, currency, debit, credit]
    }
}

/// The error quotes the voucher number, since a run has no other way to show which voucher to correct.
pub(super) fn validate_voucher(lines: &[JournalLine]) -> Result<()> {
    let Some(first_line) = lines.first() else { return Ok(()) };
    let violation = if lines.iter().any(|line| line.date != first_line.date) {
        "has lines with different dates in dateField"
    } else if !can_balance(lines)? {
        "does not balance: amountField must sum to 0"
    } else {
        return Ok(());
    };
    Err(Error::failed(format!(
        "The voucher {:?} {violation}. Correct its lines in the source. No file of this run was sent.",
        first_line.voucher
    )))
}

/// Only D365 knows the exchange rates, so any net debit in one currency may balance a net credit in another.
fn can_balance(lines: &[JournalLine]) -> Result<bool> {
    let parse_amount = |amount: &str| amount.parse::<BigDecimal>().map_err(Error::internal);
    let mut balances_by_currency = BTreeMap::<&str, BigDecimal>::new();
    for line in lines {
        *balances_by_currency.entry(&line.currency).or_default() +=
            parse_amount(&line.debit)? - parse_amount(&line.credit)?;
    }
    let has_net_debit = balances_by_currency.values().any(BigDecimal::is_positive);
    let has_net_credit = balances_by_currency.values().any(BigDecimal::is_negative);
    Ok(has_net_debit == has_net_credit)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_line(currency: &str, debit: &str, credit: &str) -> JournalLine {
        JournalLine { currency: currency.into(), debit: debit.into(), credit: credit.into(), ..JournalLine::default() }
    }

    #[test]
    fn voucher_balances_exactly_or_across_currencies() {
        let balances = |other| can_balance(&[create_line("EUR", "0.30", "0"), other]).unwrap();
        assert!(balances(create_line("EUR", "0", "0.3")));
        assert!(!balances(create_line("EUR", "0", "0.31")));
        assert!(balances(create_line("USD", "0", "7")));
        assert!(!balances(create_line("USD", "7", "0")));
    }
}
