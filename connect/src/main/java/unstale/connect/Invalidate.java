package unstale.connect;

import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.ResourceBundle;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.components.Versioned;
import org.apache.kafka.connect.connector.ConnectRecord;
import org.apache.kafka.connect.transforms.Transformation;

/**
 * Turns each Debezium record into one small event that holds cache names and no other row data.
 *
 * <p>Only events leave it, and it never throws on data: what it cannot read, it widens.
 */
public final class Invalidate<R extends ConnectRecord<R>> implements Transformation<R>, Versioned {
    /** From a resource, since a manifest is lost when the classes are repackaged. */
    static final String VERSION = ResourceBundle.getBundle("unstale.connect.build").getString("version");

    private Settings settings;
    private Mapper mapper;
    private R lastRecord;
    private Event lastEvent;

    @Override
    public void configure(Map<String, ?> props) {
        settings = Settings.parse(props);
        mapper = new Mapper(settings);
        lastEvent = null;
    }

    @Override
    public R apply(R record) {
        Event event;
        try {
            event = isRetry(record) ? lastEvent : mapper.map(record.key(), record.value());
        } catch (RuntimeException unreadable) {
            // Throwing would stop the task or, under errors.tolerance=all, lose the change.
            event = mapper.unknownRecord();
        }
        lastRecord = record;
        lastEvent = event;
        // No key and no headers: both hold row data.
        return event == null
                ? null
                : record.newRecord(settings.topic(), settings.partition(), null, null, null, event.toMap(),
                        record.timestamp(), List.of());
    }

    /**
     * Connect transforms a record again when it must retry the send, and an earlier transform may copy it
     * anew. The mapper says some things only once, so it must not see the record twice.
     */
    private boolean isRetry(R record) {
        return lastEvent != null
                && Objects.equals(record.key(), lastRecord.key())
                && Objects.equals(record.value(), lastRecord.value());
    }

    @Override
    public ConfigDef config() {
        return Settings.definition(Requests.settingNames());
    }

    @Override
    public String version() {
        return VERSION;
    }

    @Override
    public void close() {}
}
