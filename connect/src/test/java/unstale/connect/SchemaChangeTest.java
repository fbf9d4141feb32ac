package unstale.connect;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static unstale.connect.Debezium.COMMIT_MS;
import static unstale.connect.Debezium.record;
import static unstale.connect.Debezium.source;
import static unstale.connect.Debezium.struct;

import java.util.List;
import java.util.Map;
import org.apache.kafka.connect.data.Struct;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** DDL, which can change what a table holds without an event for any row. */
class SchemaChangeTest {
    private final Transform transform =
            Transform.with("rules.o.table", "shop.orders", "rules.c.table", "crm.customer");

    @Test
    void ddlWidensItsTableAndTheStatementStaysBehind() {
        assertEquals(
                Map.of("v", 1, "source", "bank", "table", "shop.orders", "op", "ddl", "at", COMMIT_MS,
                        "widened", "ddl", "patterns", List.of("order:*"),
                        "sweeps", List.of(Map.of("kind", "tag", "shape", "order:*", "prefix", "order:"))),
                onMysql("orders", "ALTER TABLE orders ADD customer int DEFAULT 3"));
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
            a,orders,customer | DROP TABLE a, orders, crm.customer                | order:* cust:*
            old,orders        | RENAME TABLE orders TO old, fresh TO orders       | order:*
            old               | RENAME TABLE `ORDERS` TO old                      | order:*
            old               | ALTER TABLE crm.customer RENAME TO old            | cust:*
            log               | ALTER TABLE log EXCHANGE PARTITION p WITH TABLE orders | order:*
                              | drop database crm                                 | order:* cust:*
                              | DROP /* all of it */ SCHEMA crm                   | order:* cust:*
                              | CREATE OR REPLACE DATABASE crm                    | order:* cust:*
                              | ALTER TABLE log CONVERT TABLE orders TO PARTITION p | order:*
            """)
    void aStatementWidensEveryTableThatItTouches(String tables, String ddl, String patterns) {
        assertEquals(List.of(patterns.split(" ")), onMysql(tables, ddl).get("patterns"));
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
            line     | CREATE TABLE line (id int REFERENCES orders)
            customer | ALTER TABLE customer ADD x int
            a,ders   | DROP TABLE a, ders
            line     | ALTER TABLE line DROP x, ADD `schema` text
            b        | RENAME TABLE orders_old TO b
                     | SET character_set_server=utf8mb4
            """)
    void ddlOnOtherTablesIsDropped(String tables, String ddl) {
        assertNull(onMysql(tables, ddl));
    }

    @Test
    void aSchemaChangeWithoutAStatementWidensItsTable() {
        Struct change = struct("io.debezium.connector.db2.SchemaChangeValue",
                "source", source("db2", "BANK", "SHOP", "ORDERS"), "ddl", null);
        assertEquals(List.of("order:*"), transform.event(record(null, change)).get("patterns"));
    }

    private Map<String, Object> onMysql(String tables, String ddl) {
        return transform.event(record(null, struct("io.debezium.connector.mysql.SchemaChangeValue",
                "source", source("mysql", "shop", null, tables), "databaseName", "shop", "ddl", ddl)));
    }
}
