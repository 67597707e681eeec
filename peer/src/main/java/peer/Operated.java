package peer;

import java.time.LocalDate;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Date;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
// Whole packages, because version 6 moved classes from the first into the others.
import org.springframework.batch.core.*;
import org.springframework.batch.core.job.*;
import org.springframework.batch.core.listener.*;
import org.springframework.batch.core.step.*;
import org.springframework.batch.core.converter.DefaultJobParametersConverter;
import org.springframework.batch.core.job.builder.JobBuilder;
import org.springframework.batch.core.partition.support.SimplePartitioner;
import org.springframework.batch.core.scope.context.StepSynchronizationManager;
import org.springframework.batch.core.step.builder.StepBuilder;

/**
 * `Operated JDBC_URL JOB [name=value,type,identifying ...]` launches or restarts one of the jobs below. With a
 * parameter `bad`, a chunk step cannot write that number.
 * It exits with 0 if the job completed, and otherwise with 1. `-Dpeer.contexts=json` stores contexts through Jackson.
 */
public class Operated {
    private final Database database;
    private final Engine engine;

    Operated(String url) throws Exception {
        database = new Database(url);
        engine = new Engine(database, "json".equals(System.getProperty("peer.contexts")));
    }

    public static void main(String[] arguments) throws Exception {
        var given = new Properties();
        for (var argument : Arrays.copyOfRange(arguments, 2, arguments.length)) {
            var nameAndValue = argument.split("=", 2);
            given.setProperty(nameAndValue[0], nameAndValue[1]);
        }
        var parameters = new DefaultJobParametersConverter().getJobParameters(given);
        var operated = new Operated(arguments[0]);
        var job = operated.job(arguments[1], parameters.getLong("count", 10L));
        System.exit(operated.engine.launch(job, parameters).getStatus() == BatchStatus.COMPLETED ? 0 : 1);
    }

    private Job job(String name, long count) {
        var job = new JobBuilder(name, engine.repository);
        return switch (name) {
            case "count" -> job.start(counting("count", count)).build();
            case "partitioned" -> job.start(step("partitioned")
                            .partitioner("count", new SimplePartitioner())
                            .step(counting("count", 10))
                            .gridSize(3)
                            .build())
                    .build();
            case "failing" -> job.start(task("prepare", Operated::fillContexts))
                    .next(task("fail", () -> {
                        throw new IllegalStateException("The ledger is closed.");
                    }))
                    .build();
            case "unready" -> job.listener(new JobExecutionListener() {
                        @Override
                        public void beforeJob(JobExecution execution) {
                            throw new IllegalStateException("The rates have not arrived.");
                        }
                    })
                    .start(counting("count", count))
                    .build();
            default -> throw new IllegalArgumentException("There is no job named " + name);
        };
    }

    private StepBuilder step(String name) {
        return new StepBuilder(name, engine.repository);
    }

    private Step task(String name, Runnable work) {
        return step(name)
                .tasklet(
                        (contribution, context) -> {
                            work.run();
                            return Engine.FINISHED;
                        },
                        database.transactions)
                .build();
    }

    private Step counting(String name, long count) {
        return engine.chunkStep(step(name), new Chunks(count, 5, Operated::pause, number -> number, this::write, 0, 1));
    }

    private static StepExecution running() {
        return StepSynchronizationManager.getContext().getStepExecution();
    }

    private static Long pause(Long number) {
        try {
            Thread.sleep(running().getJobParameters().getLong("pause", 0L));
        } catch (InterruptedException interruption) {
            throw new IllegalStateException(interruption);
        }
        return number;
    }

    private void write(List<? extends Long> numbers) {
        var name = running().getJobParameters().getString("name");
        var bad = running().getJobParameters().getLong("bad", 0L);
        if (numbers.contains(bad)) {
            throw new IllegalArgumentException("Account " + bad + " is frozen.");
        }
        numbers.forEach(number -> database.sql.update("INSERT INTO counted VALUES (?, ?)", name, number));
        fillContexts();
    }

    private static void fillContexts() {
        var step = running();
        for (var context : List.of(step.getExecutionContext(), step.getJobExecution().getExecutionContext())) {
            context.putString("store", "Zürich");
            context.putLong("total", 5_000_000_000L);
            context.put("day", LocalDate.of(2026, 1, 31));
            context.put("opened", new Date(1_769_855_400_000L)); // 2026-01-31T10:30:00Z
            context.put("currencies", new ArrayList<>(List.of("EUR", "GBP")));
            context.put("tills", new HashMap<>(Map.of("front", 2)));
        }
    }
}
