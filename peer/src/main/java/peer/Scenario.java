package peer;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.File;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.springframework.batch.core.converter.DefaultJobParametersConverter;

/**
 * `Scenario JDBC_URL INPUT OUTPUT` plays each scenario in a JSON file, and writes what happened to another.
 * It judges nothing: tests/spring/test_differential.py does.
 */
public class Scenario {
    private final List<Map<String, Object>> events = new ArrayList<>();
    private final String name;
    private final Database database;
    private final Engine engine;
    private final ScenarioJobs jobs;

    Scenario(String name, Database database, Engine engine) {
        this.name = name;
        this.database = database;
        this.engine = engine;
        jobs = new ScenarioJobs(this, database, engine);
    }

    public static void main(String[] arguments) throws Exception {
        var json = new ObjectMapper();
        var database = new Database(arguments[0]);
        var engine = new Engine(database, false);
        var input = json.readTree(new File(arguments[1]));
        var output = new LinkedHashMap<String, Object>();
        for (var entry : input.get("scenarios").properties()) {
            var scenario = new Scenario(entry.getKey(), database, engine);
            output.put(entry.getKey(), scenario.play(entry.getValue(), input.get("rows_query").asText()));
        }
        json.writeValue(new File(arguments[2]), output);
    }

    private List<Map<String, Object>> play(JsonNode scenario, String rowsQuery) {
        jobs.define(scenario.get("job"));
        for (var action : scenario.get("actions")) {
            perform(action);
            events.add(Map.of("rows", database.sql.queryForList(rowsQuery, name)));
        }
        var written = "SELECT number FROM counted WHERE name = ? ORDER BY number";
        events.add(Map.of("written", database.sql.queryForList(written, Long.class, name)));
        return events;
    }

    String jobName(String job) {
        return name + "." + job;
    }

    void observe(String text) {
        events.add(Map.of("observed", text));
    }

    void write(long number) {
        database.sql.update("INSERT INTO counted VALUES (?, ?)", name, number);
    }

    /** In another thread, and so outside the step's transaction, as an operator would. */
    void meanwhile(JsonNode action) {
        CompletableFuture.runAsync(() -> perform(action)).orTimeout(60, TimeUnit.SECONDS).join();
    }

    private void perform(JsonNode action) {
        var job = action.get("job").asText();
        try {
            switch (action.get("verb").asText()) {
                case "launch" -> launch(job, action.get("parameters"));
                case "stop" -> engine.stop(lastExecution(job));
                case "abandon" -> engine.abandon(lastExecution(job));
                default -> throw new IllegalArgumentException(action.toString());
            }
        } catch (Exception refusal) {
            events.add(Map.of("refused", refusal.getClass().getSimpleName()));
        }
    }

    private void launch(String job, JsonNode parameters) throws Exception {
        var given = new Properties();
        for (var entry : parameters.properties()) {
            var identifying = !entry.getKey().equals("note");
            given.setProperty(entry.getKey(), entry.getValue().asText() + ",java.lang.String," + identifying);
        }
        var typed = new DefaultJobParametersConverter().getJobParameters(given);
        var execution = engine.launch(jobs.byName.get(job), typed);
        var errors = new ArrayList<String>();
        for (var failure : execution.getAllFailureExceptions()) {
            for (var cause = failure; cause != null; cause = cause.getCause()) {
                errors.add(cause.getClass().getSimpleName());
            }
        }
        events.add(Map.of("errors", errors));
    }

    private long lastExecution(String job) {
        return database.sql.queryForObject(
                "SELECT max(job_execution_id) FROM batch_job_execution JOIN batch_job_instance USING (job_instance_id)"
                        + " WHERE job_name = ?",
                Long.class,
                jobName(job));
    }
}
