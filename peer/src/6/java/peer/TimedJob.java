package peer;

import org.springframework.batch.core.BatchStatus;
import org.springframework.batch.core.configuration.support.MapJobRegistry;
import org.springframework.batch.core.job.builder.JobBuilder;
import org.springframework.batch.core.job.parameters.JobParameters;
import org.springframework.batch.core.launch.support.TaskExecutorJobOperator;
import org.springframework.batch.core.repository.JobRepository;
import org.springframework.batch.core.repository.support.JdbcJobRepositoryFactoryBean;
import org.springframework.batch.core.step.builder.ChunkOrientedStepBuilder;
import org.springframework.batch.core.step.builder.StepBuilder;
import org.springframework.jdbc.datasource.SingleConnectionDataSource;
import org.springframework.jdbc.support.JdbcTransactionManager;

/** A benchmark's job: one chunk step and a JDBC repository, with no application context to start. */
class TimedJob {
    static final int CHUNK_SIZE = 5000;

    final SingleConnectionDataSource database;
    private final JdbcTransactionManager transactions;
    private final JobRepository repository;

    TimedJob(String url) throws Exception {
        // One open connection is the best that a pool could do for a single thread.
        database = new SingleConnectionDataSource(url + "&reWriteBatchedInserts=true", true);
        transactions = new JdbcTransactionManager(database);
        var factory = new JdbcJobRepositoryFactoryBean();
        factory.setDataSource(database);
        factory.setTransactionManager(transactions);
        factory.afterPropertiesSet();
        repository = factory.getObject();
    }

    ChunkOrientedStepBuilder<Receipt, Receipt> step() {
        return new StepBuilder("receipts", repository)
                .<Receipt, Receipt>chunk(CHUNK_SIZE)
                .transactionManager(transactions);
    }

    void runAndExit(ChunkOrientedStepBuilder<Receipt, Receipt> step) throws Exception {
        var operator = new TaskExecutorJobOperator();
        operator.setJobRepository(repository);
        operator.setJobRegistry(new MapJobRegistry());
        operator.afterPropertiesSet();
        var job = new JobBuilder("benchmark", repository).start(step.build()).build();
        var execution = operator.start(job, new JobParameters());
        System.exit(execution.getStatus() == BatchStatus.COMPLETED ? 0 : 1);
    }
}
