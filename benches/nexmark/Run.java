import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.flink.table.api.EnvironmentSettings;
import org.apache.flink.table.api.TableEnvironment;

/** Runs the statements of script.sql in turn. The jars on PyPI have no SQL client that works. */
public class Run {
    public static void main(String[] arguments) throws Exception {
        var tables = TableEnvironment.create(EnvironmentSettings.inStreamingMode());
        for (var statement : Files.readString(Path.of("script.sql")).strip().split(";")) {
            var parts = statement.strip().split("'");
            if (parts[0].equals("SET ")) {
                tables.getConfig().set(parts[1], parts[3]);
            } else {
                tables.executeSql(statement).await();
            }
        }
        System.exit(0);
    }
}
