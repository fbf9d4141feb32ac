package unstale.connect;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static unstale.connect.Debezium.envelope;
import static unstale.connect.Debezium.record;
import static unstale.connect.Debezium.row;
import static unstale.connect.Debezium.struct;

import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.source.SourceRecord;
import org.junit.jupiter.api.Test;

/** Transactions with more rows than a rule's {@code bulk}. */
class BulkTest {
    private final Transform transform = Transform.with("rules.o.bulk", "2");

    @Test
    void theRowPastTheThresholdWidensAndTheRestAreDropped() {
        assertEquals(List.of("order:2"), insert(transform, source(7L, 1, "public"), 2).get("tags"));
        Map<String, Object> third = transform.event(order(source(7L, 1, "public"), 3));
        assertEquals(List.of("order:*"), third.get("patterns"));
        assertEquals("large-transaction", third.get("widened"));
        assertNull(transform.apply(order(source(7L, 1, "public"), 4)));
    }

    @Test
    void aRetryOfThatRowWidensAgainEvenIfItIsACopy() {
        Map<String, Object> third = insert(transform, source(7L, 1, "public"), 3);
        assertEquals(third, transform.event(order(source(7L, 1, "public"), 3)));
    }

    @Test
    void anotherTransactionStartsAnewEvenWithTheSameId() {
        for (Struct each : List.of(source(7L, 1, "public"), source(8L, 1, "public"),
                source(8L, 2, "public"))) {
            assertEquals(List.of("order:*"), insert(transform, each, 3).get("patterns"));
        }
    }

    @Test
    void rowsThatNameNoTransactionAndRulesWithoutTheSettingNeverWiden() {
        assertEquals(List.of("order:9"), insert(transform, source(null, 1, "public"), 9).get("tags"));
        assertEquals(List.of("order:9"), insert(Transform.with(), source(7L, 1, "public"), 9).get("tags"));
    }

    @Test
    void eachTableOfARuleWidensByItself() {
        Transform any = Transform.with(
                "rules.o.bulk", "2", "rules.o.table", "*.orders", "rules.o.tags", "{@schema}:{id}");
        assertEquals(List.of("a:*"), insert(any, source(7L, 1, "a"), 3).get("patterns"));
        assertEquals(List.of("b:*"), insert(any, source(7L, 1, "b"), 3).get("patterns"));
    }

    @Test
    void epochsOutboxEventsAndOtherRulesGoOnRowByRow() {
        Map<String, Object> last = insert(Transform.with("rules.o.bulk", "2", "rules.o.epochs", "e:{id}",
                "rules.o.version", "id", "rules.o.events", "event", "rules.c.table", "public.orders"),
                source(7L, 1, "public"), 9);
        assertNull(last.get("tags"));
        assertEquals(List.of("cust:9"), last.get("keys"));
        assertEquals(Map.of("e:9", 9), last.get("epochs"));
        assertEquals(1, ((List<?>) last.get("outbox")).size());
    }

    /** Inserts that many rows, and returns the last one's event. */
    private static Map<String, Object> insert(Transform into, Struct source, int rows) {
        IntStream.range(1, rows).forEach(id -> into.apply(order(source, id)));
        return into.event(order(source, rows));
    }

    private static SourceRecord order(Struct source, int id) {
        return record(null, envelope("c", source, null, row("id", id, "event", "{}")));
    }

    private static Struct source(Long transaction, long commitMs, String schema) {
        return struct("io.debezium.connector.postgresql.Source", "connector", "postgresql", "ts_ms", commitMs,
                "db", "bank", "schema", schema, "table", "orders", "txId", transaction);
    }
}
