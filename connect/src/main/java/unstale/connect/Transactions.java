package unstale.connect;

import java.util.HashMap;
import java.util.IdentityHashMap;
import java.util.Map;

/** Counts the rows of the current transaction for which each rule has fired. */
final class Transactions {
    private final Map<Rule, Map<Table, Long>> rows = new IdentityHashMap<>();
    private Object current;

    /** Counts a row and returns its number, from 1. A row without a transaction stands alone. */
    long count(Object transaction, Rule rule, Table table) {
        if (transaction == null || !transaction.equals(current)) {
            rows.clear();
            current = transaction;
        }
        return rows.computeIfAbsent(rule, unseen -> new HashMap<>()).merge(table, 1L, Long::sum);
    }
}
