package peer;

import java.math.BigDecimal;
import java.time.LocalDate;

record Receipt(String id, String store, LocalDate issuedOn, BigDecimal amount, String currency, String note) {
    static final String COLUMNS = "receipt_id, store, issued_on, amount, currency, note";
}
