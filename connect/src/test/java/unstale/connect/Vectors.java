package unstale.connect;

import static unstale.connect.Debezium.logical;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.TextNode;
import java.io.IOException;
import java.io.InputStream;
import java.math.BigDecimal;
import java.nio.charset.StandardCharsets;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.LocalTime;
import java.time.OffsetDateTime;
import java.time.OffsetTime;
import java.util.HexFormat;
import java.util.UUID;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.apache.kafka.connect.data.Decimal;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.data.SchemaAndValue;
import org.apache.kafka.connect.data.SchemaBuilder;
import org.apache.kafka.connect.data.Struct;

/** Reads {@code schemas/vectors.json}, and its values as an application or Debezium would hold them. */
final class Vectors {
    private Vectors() {}

    static JsonNode read() throws IOException {
        try (InputStream file = Vectors.class.getResourceAsStream("/vectors.json")) {
            return new ObjectMapper().readTree(Pattern.compile("<(\\d+)\\*(.)>")
                    .matcher(new String(file.readAllBytes(), StandardCharsets.UTF_8))
                    .replaceAll(run -> run.group(2).repeat(Integer.parseInt(run.group(1)))));
        }
    }

    static Object value(JsonNode written) {
        if (written.isNumber()) {
            return written.numberValue();
        } else if (written.isBoolean()) {
            return written.booleanValue();
        } else if (!written.isObject()) {
            return written.textValue();
        }
        String type = written.fieldNames().next();
        String text = written.get(type).textValue();
        boolean zoned = text.matches(".*(Z|[+-]\\d\\d:\\d\\d)");
        return switch (type) {
            case "decimal" -> new BigDecimal(text);
            case "float" -> Double.valueOf(text);
            case "uuid" -> UUID.fromString(text);
            case "bytes" -> HexFormat.of().parseHex(text);
            case "date" -> LocalDate.parse(text);
            case "time" -> zoned ? OffsetTime.parse(text) : LocalTime.parse(text);
            case "timestamp" -> zoned ? OffsetDateTime.parse(text) : LocalDateTime.parse(text);
            case "toast" -> Debezium.TOAST;
            default -> throw new IllegalArgumentException(type);
        };
    }

    /** Null for an image that the case leaves out. */
    static Struct row(JsonNode columns, JsonNode vector) {
        if (columns.isMissingNode()) {
            return null;
        }
        return Debezium.row(columns.propertyStream().flatMap(column -> Stream.of(
                column.getKey(), column(column.getKey(), column.getValue(), vector))).toArray());
    }

    private static SchemaAndValue column(String name, JsonNode written, JsonNode vector) {
        SchemaAndValue column = asDebezium(value(written));
        Object fallback = value(vector.path("defaults").path(name));
        Schema like = fallback == null ? column.schema() : asDebezium(fallback).schema();
        SchemaBuilder schema = SchemaBuilder.type(like.type()).name(like.name());
        if (written.isNull() || vector.path("nullable").valueStream().anyMatch(new TextNode(name)::equals)) {
            schema.optional();
        }
        if (fallback != null) {
            schema.defaultValue(asDebezium(fallback).value());
        }
        return new SchemaAndValue(schema.build(), column.value());
    }

    private static SchemaAndValue asDebezium(Object value) {
        if (value instanceof BigDecimal decimal) {
            return new SchemaAndValue(Decimal.schema(decimal.scale()), decimal);
        } else if (value instanceof UUID) {
            return logical("io.debezium.data.Uuid", value.toString());
        } else if (value instanceof LocalDate date) {
            return logical("io.debezium.time.Date", (int) date.toEpochDay());
        } else if (value instanceof LocalTime time) {
            return logical("io.debezium.time.MicroTime", time.toNanoOfDay() / 1000);
        } else if (value instanceof OffsetTime) {
            return logical("io.debezium.time.ZonedTime", value.toString());
        } else if (value instanceof OffsetDateTime) {
            return logical("io.debezium.time.ZonedTimestamp", value.toString());
        }
        return Debezium.typed(value);
    }
}
