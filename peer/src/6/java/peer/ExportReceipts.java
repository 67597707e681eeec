package peer;

import java.time.LocalDate;
import java.util.Map;
import javax.sql.DataSource;
import org.springframework.batch.infrastructure.item.database.JdbcPagingItemReader;
import org.springframework.batch.infrastructure.item.database.Order;
import org.springframework.batch.infrastructure.item.database.builder.JdbcPagingItemReaderBuilder;
import org.springframework.batch.infrastructure.item.file.FlatFileItemWriter;
import org.springframework.batch.infrastructure.item.file.builder.FlatFileItemWriterBuilder;
import org.springframework.core.io.FileSystemResource;

/** `ExportReceipts JDBC_URL MANIFEST_ID FILE` writes that manifest's receipts as CSV, in the order of their ids. */
public class ExportReceipts {
    public static void main(String[] arguments) throws Exception {
        var job = new TimedJob(arguments[0]);
        job.runAndExit(job.step().reader(reader(job.database, arguments[1])).writer(writer(arguments[2])));
    }

    private static JdbcPagingItemReader<Receipt> reader(DataSource database, String manifestId) throws Exception {
        var reader = new JdbcPagingItemReaderBuilder<Receipt>()
                .name("receipts")
                .dataSource(database)
                .selectClause(Receipt.COLUMNS)
                .fromClause("public.jobs_receipt")
                .whereClause("manifest_id = :manifest")
                .parameterValues(Map.of("manifest", manifestId))
                .sortKeys(Map.of("receipt_id", Order.ASCENDING))
                .pageSize(TimedJob.CHUNK_SIZE)
                .rowMapper((row, number) -> new Receipt(
                        row.getString(1),
                        row.getString(2),
                        row.getObject(3, LocalDate.class),
                        row.getBigDecimal(4),
                        row.getString(5),
                        row.getString(6)))
                .build();
        reader.afterPropertiesSet();
        return reader;
    }

    private static FlatFileItemWriter<Receipt> writer(String path) {
        return new FlatFileItemWriterBuilder<Receipt>()
                .name("file")
                .resource(new FileSystemResource(path))
                .headerCallback(file -> file.write(Receipt.COLUMNS.replace(" ", "")))
                .lineAggregator(ExportReceipts::line)
                .forceSync(true) // as batchadmin does, or a checkpoint could outlast its lines in a power cut
                .build();
    }

    /** DelimitedLineAggregator does not double the quotes inside a value. */
    private static String line(Receipt receipt) {
        return String.join(
                ",",
                cell(receipt.id()),
                cell(receipt.store()),
                receipt.issuedOn().toString(),
                receipt.amount().toPlainString(),
                cell(receipt.currency()),
                cell(receipt.note()));
    }

    private static String cell(String text) {
        if (text.contains(",") || text.contains("\"") || text.contains("\n") || text.contains("\r")) {
            return '"' + text.replace("\"", "\"\"") + '"';
        }
        return text;
    }
}
